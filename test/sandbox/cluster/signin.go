package cluster

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/client-go/rest"
)

// systemUser is the control plane, the kubelets and Cluster.Client.
const systemUser = "system:sandbox"

// User is who a token stands for.
type User struct {
	Name   string
	Groups []string
}

// Authenticator says who a bearer token stands for, if it knows.
type Authenticator func(token string) (User, bool)

// Authenticate adds an authenticator to those that the token webhook asks, until remove is called.
func (c *Cluster) Authenticate(authenticator Authenticator) (remove func()) {
	c.signIn.all.Store(&authenticator, authenticator)
	return func() { c.signIn.all.Delete(&authenticator) }
}

// Token returns a new bearer token that stands for user.
func (c *Cluster) Token(user User) string {
	secret := rand.Text()
	c.Authenticate(func(token string) (User, bool) { return user, token == secret })
	return secret
}

// Config is for a client, without a rate limit, that signs in with token.
func (c *Cluster) Config(token string) *rest.Config {
	return &rest.Config{Host: c.URL, BearerToken: token, TLSClientConfig: rest.TLSClientConfig{CAData: c.CA}, QPS: -1}
}

// Kubeconfig is the text of a kubeconfig with one context.
func Kubeconfig(server string, ca []byte, token string) []byte {
	return fmt.Appendf(nil, `apiVersion: v1
kind: Config
current-context: sandbox
contexts: [{name: sandbox, context: {cluster: sandbox, user: sandbox}}]
clusters: [{name: sandbox, cluster: {server: %q, certificate-authority-data: %q}}]
users: [{name: sandbox, user: {token: %q}}]
`, server, base64.StdEncoding.EncodeToString(ca), token)
}

// authenticators is the API server's token webhook.
type authenticators struct{ all sync.Map }

func (a *authenticators) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var review authenticationv1.TokenReview
	if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	for _, authenticator := range a.all.Range {
		if user, ok := authenticator.(Authenticator)(review.Spec.Token); ok {
			review.Status.Authenticated = true
			review.Status.User = authenticationv1.UserInfo{Username: user.Name, Groups: user.Groups}
			break
		}
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(review)
}

// selfSigned makes a certificate for loopback that is its own authority.
func selfSigned() (certPEM, keyPEM []byte, err error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: "sandbox"},
		NotBefore:             time.Now().Add(-time.Hour),
		NotAfter:              time.Now().AddDate(1, 0, 0),
		IPAddresses:           []net.IP{net.IPv4(127, 0, 0, 1)},
		DNSNames:              []string{"localhost"},
		KeyUsage:              x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		IsCA:                  true,
		BasicConstraintsValid: true,
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, nil, err
	}
	der, err := x509.MarshalECPrivateKey(key)
	if err != nil {
		return nil, nil, err
	}
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}),
		pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der}), nil
}
