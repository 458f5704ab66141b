package credentials

import (
	"crypto/subtle"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"shardgate.dev/shardgate/proxy/internal/apirequest"
)

// WithCaller records whose credentials a request is to use, and refuses one without a bearer token.
func (i *Identity) WithCaller(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		words := strings.Fields(r.Header.Get("Authorization"))
		if len(words) != 2 || !strings.EqualFold(words[0], "Bearer") {
			apirequest.WriteError(w, apierrors.NewUnauthorized("Unauthorized"))
			return
		}
		caller := &apirequest.From(r.Context()).Caller
		if caller.Own = subtle.ConstantTimeCompare([]byte(words[1]), []byte(i.Token)) == 1; !caller.Own {
			caller.Token = words[1]
		}
		next.ServeHTTP(w, r)
	})
}
