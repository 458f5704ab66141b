package podwebhook

import (
	"context"
	"crypto/tls"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// The Secret holds three generations of a self-signed certificate, and the API server is told to trust them all.
// A certificate spends one period as the next, one as the current and one as the previous. So during a rotation it
// does not matter whether the replicas or the API server see the change first.
const (
	secretName = "shardgate-webhook"

	previousCert = "previous.crt"
	currentCert  = corev1.TLSCertKey
	currentKey   = corev1.TLSPrivateKeyKey
	nextCert     = "next.crt"
	nextKey      = "next.key"

	rotationPeriod  = 365 * 24 * time.Hour
	certificateLife = 3 * rotationPeriod
)

// servingCertificate returns the current certificate.
func servingCertificate(ctx context.Context, reader client.Reader, namespace string) (*tls.Certificate, error) {
	var secret corev1.Secret
	if err := reader.Get(ctx, client.ObjectKey{Namespace: namespace, Name: secretName}, &secret); err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(secret.Data[currentCert], secret.Data[currentKey])
	return &pair, err
}

// keepCertificate writes the certificates that are due, and returns those that the API server must trust.
func (r *reconciler) keepCertificate(ctx context.Context) (bundle []byte, err error) {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: r.options.SystemNamespace, Name: secretName}}
	if err = r.client.Get(ctx, client.ObjectKeyFromObject(secret), secret); client.IgnoreNotFound(err) != nil {
		return nil, err
	}
	renewed, err := renew(secret.Data, r.serverName, time.Now())
	if err != nil {
		return nil, err
	}
	if renewed != nil {
		if err := r.write(ctx, secret, func() { secret.Data = renewed }); err != nil {
			return nil, err
		}
		r.options.Log.Info("renewed the certificate of the Pod webhook", "secret", secretName)
	}
	return trustBundle(secret.Data), nil
}

func trustBundle(data map[string][]byte) []byte {
	return slices.Concat(data[previousCert], data[currentCert], data[nextCert])
}

// renew returns the new content of the Secret, or nil if nothing is due.
func renew(data map[string][]byte, serverName string, now time.Time) (map[string][]byte, error) {
	_, currentUsable := inspect(data[currentCert], data[currentKey], serverName, now)
	nextAge, nextUsable := inspect(data[nextCert], data[nextKey], serverName, now)
	if currentUsable && nextUsable && nextAge < rotationPeriod {
		return nil, nil
	}
	renewed := map[string][]byte{}
	generate := func(certName, keyName string) (err error) {
		renewed[certName], renewed[keyName], err = cert.GenerateSelfSignedCertKeyWithOptions(cert.SelfSignedCertKeyOptions{Host: serverName, MaxAge: certificateLife})
		if err != nil {
			return fmt.Errorf("making a certificate: %w", err)
		}
		return nil
	}
	switch {
	case nextUsable:
		renewed[currentCert], renewed[currentKey] = data[nextCert], data[nextKey]
		if currentUsable {
			renewed[previousCert] = data[currentCert]
		}
	case currentUsable:
		renewed[currentCert], renewed[currentKey] = data[currentCert], data[currentKey]
	default:
		if err := generate(currentCert, currentKey); err != nil {
			return nil, err
		}
	}
	return renewed, generate(nextCert, nextKey)
}

// inspect returns the age of a certificate, and whether it could be served now.
func inspect(certificate, key []byte, serverName string, now time.Time) (age time.Duration, usable bool) {
	pair, err := tls.X509KeyPair(certificate, key)
	if err != nil {
		return 0, false
	}
	return now.Sub(pair.Leaf.NotBefore), now.Before(pair.Leaf.NotAfter) && pair.Leaf.VerifyHostname(serverName) == nil
}
