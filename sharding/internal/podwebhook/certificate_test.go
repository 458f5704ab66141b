package podwebhook

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"maps"
	"testing"
	"time"
)

const serverName = "shardgate-controller.shardgate-system.svc"

func mustRenew(t *testing.T, data map[string][]byte, name string, now time.Time) map[string][]byte {
	t.Helper()
	renewed, err := renew(data, name, now)
	if err != nil || renewed == nil {
		t.Fatalf("nothing was renewed: %v", err)
	}
	return renewed
}

// verify does what an API server with the bundle of one Secret does with a replica that serves from another.
func verify(trusted, served map[string][]byte, name string) error {
	pair, err := tls.X509KeyPair(served[currentCert], served[currentKey])
	if err != nil {
		return err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(trustBundle(trusted))
	_, err = pair.Leaf.Verify(x509.VerifyOptions{DNSName: name, Roots: roots})
	return err
}

func TestRotationWorksWhoeverSeesItFirst(t *testing.T) {
	t.Parallel()
	before := mustRenew(t, nil, serverName, time.Now())
	if early, err := renew(before, serverName, time.Now().Add(rotationPeriod/2)); early != nil || err != nil {
		t.Fatalf("it was renewed before it was due: %v", err)
	}
	for range 2 {
		after := mustRenew(t, before, serverName, time.Now().Add(rotationPeriod))
		if bytes.Equal(before[currentKey], after[currentKey]) {
			t.Error("the key has not changed")
		}
		if err := verify(before, after, serverName); err != nil {
			t.Errorf("a replica is ahead of the API server: %v", err)
		}
		if err := verify(after, before, serverName); err != nil {
			t.Errorf("a replica is behind the API server: %v", err)
		}
		before = after
	}
}

func TestUnusableCertificatesAreReplaced(t *testing.T) {
	t.Parallel()
	good := mustRenew(t, nil, serverName, time.Now())
	for _, key := range []string{currentKey, nextCert} {
		damaged := maps.Clone(good)
		damaged[key] = []byte("damaged")
		if err := verify(good, mustRenew(t, damaged, serverName, time.Now()), serverName); err != nil {
			t.Errorf("with %s damaged: %v", key, err)
		}
	}
	moved := mustRenew(t, good, "127.0.0.1", time.Now())
	if err := verify(moved, moved, "127.0.0.1"); err != nil {
		t.Errorf("under a new name: %v", err)
	}
	if late := mustRenew(t, good, serverName, time.Now().Add(certificateLife)); bytes.Contains(trustBundle(good), late[currentCert]) {
		t.Error("an expired certificate is served")
	}
}
