package account

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nodedrainer/node-drainer/test/sandbox/account/sigv4"
)

const (
	tokenPrefix     = "k8s-aws-v1."
	tokenLifetime   = 15 * time.Minute
	clusterIDHeader = "x-k8s-aws-id"
)

// ErrForeignToken means that a token bears no access key of this account. Accounts share an API
// server, so another may yet accept it. Any other error from Authenticate is a refusal.
var ErrForeignToken = errors.New("the token bears no access key of this account")

// SignIn is the record of a token of this account being presented.
type SignIn struct {
	Time time.Time
	Role string
	// ClusterID is empty if the token was refused before that was known.
	ClusterID string
	// Err is why the token was refused, or nil.
	Err error
}

// SignIns returns the sign-in log, oldest first.
func (a *Account) SignIns() []SignIn {
	defer a.lock()()
	return slices.Clone(a.signIns)
}

// Authenticate checks a bearer token as aws-iam-authenticator and STS would between them, without
// calling the URL in it. The token may be for any cluster ID that the account knows.
func (a *Account) Authenticate(token string) (username string, groups []string, err error) {
	encoded, ok := strings.CutPrefix(token, tokenPrefix)
	if !ok {
		return "", nil, fmt.Errorf("%w: it does not begin with %s", ErrForeignToken, tokenPrefix)
	}
	decoded, err := base64.RawURLEncoding.DecodeString(encoded)
	if err != nil {
		return "", nil, fmt.Errorf("%w: it is not unpadded base64url", ErrForeignToken)
	}
	presigned, err := url.Parse(string(decoded))
	if err != nil {
		return "", nil, fmt.Errorf("%w: it holds no URL", ErrForeignToken)
	}
	keyID, _, _ := strings.Cut(presigned.Query().Get("X-Amz-Credential"), "/")

	defer a.lock()()
	caller := a.sessions[keyID]
	if caller == nil {
		return "", nil, ErrForeignToken
	}
	var identity Identity
	clusterID, err := a.verifyToken(presigned, caller)
	if err == nil {
		identity, err = a.identify(clusterID, caller)
	}
	a.signIns = append(a.signIns, SignIn{Time: time.Now(), Role: caller.principal(), ClusterID: clusterID, Err: err})
	if err != nil {
		return "", nil, err
	}
	username = strings.ReplaceAll(cmp.Or(identity.Username, caller.arn()), "{{SessionName}}", caller.name)
	return username, slices.Clone(identity.Groups), nil
}

var (
	stsHost         = regexp.MustCompile(`^sts(?:-fips)?(?:\.([a-z]{2}(?:-[a-z]+)+-\d))?\.amazonaws\.com$`)
	tokenParameters = []string{
		"Action", "Version", "X-Amz-Algorithm", "X-Amz-Credential", "X-Amz-Date", "X-Amz-Expires",
		"X-Amz-Security-Token", "X-Amz-Signature", "X-Amz-SignedHeaders",
	}
)

// checkTokenURL applies the checks that the authenticator makes before it would call STS, and
// returns the region of that STS.
func checkTokenURL(u *url.URL) (region string, err error) {
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return "", fmt.Errorf("read the token's query: %w", err)
	}
	for name, values := range query {
		if !slices.Contains(tokenParameters, name) || len(values) != 1 {
			return "", fmt.Errorf("the parameter %s is not allowed, or is repeated", name)
		}
	}
	host := stsHost.FindStringSubmatch(u.Host)
	expires, err := strconv.Atoi(query.Get("X-Amz-Expires"))
	switch {
	case u.Scheme != "https":
		return "", fmt.Errorf("the scheme is %q, not https", u.Scheme)
	case host == nil:
		return "", fmt.Errorf("the host %s is not STS", u.Host)
	case u.Path != "/":
		return "", fmt.Errorf("the path is %q, not /", u.Path)
	case query.Get("Action") != "GetCallerIdentity" || query.Get("Version") != "2011-06-15":
		return "", errors.New("the action is not GetCallerIdentity of version 2011-06-15")
	case err != nil || expires < 0 || expires > 900:
		return "", fmt.Errorf("X-Amz-Expires is %q, not from 0 to 900", query.Get("X-Amz-Expires"))
	}
	return cmp.Or(host[1], "us-east-1"), nil
}

func (a *Account) verifyToken(u *url.URL, caller *session) (clusterID string, err error) {
	region, err := checkTokenURL(u)
	if err != nil {
		return "", err
	}
	signature, err := sigv4.FromQuery(u.Query())
	switch age := time.Since(signature.Time); {
	case err != nil:
		return "", err
	case !slices.Contains(signature.SignedHeaders, clusterIDHeader):
		return "", errors.New(clusterIDHeader + " is not among the signed headers")
	case signature.Service != "sts" || signature.Region != region:
		return "", fmt.Errorf("the signature is scoped to %s in %s, not sts in %s", signature.Service, signature.Region, region)
	case age > tokenLifetime || age < -clockSkew:
		return "", fmt.Errorf("the token was signed at %s, and is good for 15 minutes", signature.Time.Format(time.RFC3339))
	case signature.SessionToken != caller.SessionToken || a.orphaned(caller):
		return "", errors.New("the session that signed the token is not valid")
	case caller.expired():
		return "", errors.New("the session that signed the token has expired")
	}
	// The token does not carry the cluster ID: a server supplies its own, and the signature fits or not.
	for clusterID := range a.access {
		r := &http.Request{Method: http.MethodGet, URL: u, Host: u.Host, Header: http.Header{}}
		r.Header.Set(clusterIDHeader, clusterID)
		if signature.Matches(r, nil, caller.SecretAccessKey) {
			return clusterID, nil
		}
	}
	return "", errors.New("the signature fits no cluster ID of this account")
}

// identify prefers an access entry to a mapping, as EKS does.
func (a *Account) identify(clusterID string, caller *session) (Identity, error) {
	access, mode := a.access[clusterID], a.clusters[clusterID].AuthenticationMode
	if entry, ok := access.entries[caller.principal()]; ok && entry.role == caller.role && mode != ModeConfigMap {
		return entry.Identity, nil
	}
	withoutPath := caller.principal()
	if caller.role != nil {
		withoutPath = iamPrefix + "role/" + caller.role.name()
	}
	if identity, ok := access.mappings[withoutPath]; ok && mode != ModeAPI {
		return identity, nil
	}
	return Identity{}, fmt.Errorf("cluster %s has no access entry or mapping for %s", clusterID, caller.principal())
}
