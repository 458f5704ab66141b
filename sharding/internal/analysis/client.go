package analysis

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
)

const maxResponseBytes = 8 << 20

// Credentials are what an analysis's Secret holds. The zero value is anonymous.
type Credentials struct {
	token, username, password string
	authority                 []byte
}

// CredentialsOf reads a Secret's data. A value saved by echo or an editor ends in a newline, which is dropped.
func CredentialsOf(data map[string][]byte) (Credentials, error) {
	text := func(key string) string { return strings.TrimRight(string(data[key]), "\r\n") }
	c := Credentials{token: text("token"), username: text("username"), password: text("password"), authority: data["ca.crt"]}
	switch {
	case c.token != "" && c.username != "":
		return Credentials{}, errors.New("it has both token and username: keep one")
	case c.token == "" && c.username == "" && len(c.authority) == 0:
		return Credentials{}, errors.New("it needs the key token, or username and password, or ca.crt")
	}
	return c, nil
}

func (c Credentials) basic() string {
	if c.username == "" {
		return ""
	}
	return base64.StdEncoding.EncodeToString([]byte(c.username + ":" + c.password))
}

// redact removes the credentials from a message that will be stored in the status. A server may quote the request in its
// errors.
func (c Credentials) redact(message string) string {
	for _, secret := range []string{c.basic(), c.token, c.password} {
		if secret != "" {
			message = strings.ReplaceAll(message, secret, "[redacted]")
		}
	}
	return message
}

func (c Credentials) client() (client *http.Client, closeClient func(), err error) {
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment}
	if len(c.authority) > 0 {
		roots := x509.NewCertPool()
		if !roots.AppendCertsFromPEM(c.authority) {
			return nil, nil, errors.New("the Secret's ca.crt holds no PEM certificate")
		}
		transport.TLSClientConfig = &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}
	}
	return &http.Client{
		Transport: authorizer{c, transport},
		// A redirect would carry the credentials elsewhere, or end at a login page whose 200 looks like a pass.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}, transport.CloseIdleConnections, nil
}

type authorizer struct {
	credentials Credentials
	next        http.RoundTripper
}

func (a authorizer) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	if a.credentials.token != "" {
		request.Header.Set("Authorization", "Bearer "+a.credentials.token)
	} else if basic := a.credentials.basic(); basic != "" {
		request.Header.Set("Authorization", "Basic "+basic)
	}
	response, err := a.next.RoundTrip(request)
	if err == nil {
		response.Body = http.MaxBytesReader(nil, response.Body, maxResponseBytes)
	}
	return response, err
}

func newPost[Body any](ctx context.Context, url string, body Body) (*http.Request, error) {
	encoded, err := json.Marshal(body)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(encoded))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	return request, nil
}
