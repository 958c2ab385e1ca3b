// Package sigv4 verifies AWS Signature Version 4, in a header or in a presigned URL. It shares no
// code with the SDK whose signatures it checks.
package sigv4

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
)

const (
	algorithm  = "AWS4-HMAC-SHA256"
	timeLayout = "20060102T150405Z"
)

// Signature is what a request claims about who signed it, when and for what.
type Signature struct {
	AccessKeyID   string
	SessionToken  string
	Region        string
	Service       string
	Time          time.Time
	SignedHeaders []string

	scope []string
	value string
}

// FromHeader reads the signature in a request's Authorization header.
func FromHeader(header http.Header) (Signature, error) {
	scheme, rest, _ := strings.Cut(header.Get("Authorization"), " ")
	fields := url.Values{
		"X-Amz-Algorithm":      {scheme},
		"X-Amz-Date":           {header.Get("X-Amz-Date")},
		"X-Amz-Security-Token": {header.Get("X-Amz-Security-Token")},
	}
	for field := range strings.SplitSeq(rest, ",") {
		name, value, _ := strings.Cut(strings.TrimSpace(field), "=")
		fields.Set("X-Amz-"+name, value)
	}
	return FromQuery(fields)
}

// FromQuery reads the signature in a presigned URL's query.
func FromQuery(query url.Values) (Signature, error) {
	if query.Get("X-Amz-Algorithm") != algorithm {
		return Signature{}, errors.New("not signed with " + algorithm)
	}
	signedAt, err := time.Parse(timeLayout, query.Get("X-Amz-Date"))
	if err != nil {
		return Signature{}, fmt.Errorf("read X-Amz-Date: %w", err)
	}
	credential := strings.Split(query.Get("X-Amz-Credential"), "/")
	if len(credential) != 5 || credential[1] != signedAt.Format("20060102") || credential[4] != "aws4_request" {
		return Signature{}, errors.New("the credential is not KEY/DATE/REGION/SERVICE/aws4_request")
	}
	headers := strings.Split(query.Get("X-Amz-SignedHeaders"), ";")
	if !slices.Contains(headers, "host") {
		return Signature{}, errors.New("host is not among the signed headers")
	}
	return Signature{
		AccessKeyID:   credential[0],
		SessionToken:  query.Get("X-Amz-Security-Token"),
		Region:        credential[2],
		Service:       credential[3],
		Time:          signedAt,
		SignedHeaders: headers,
		scope:         credential[1:],
		value:         query.Get("X-Amz-Signature"),
	}, nil
}

// Matches reports whether the holder of secret signed exactly this request and body.
func (s Signature) Matches(r *http.Request, body []byte, secret string) bool {
	key := []byte("AWS4" + secret)
	for _, part := range s.scope {
		key = sign(key, part)
	}
	text := strings.Join([]string{
		algorithm, s.Time.Format(timeLayout), strings.Join(s.scope, "/"), digest([]byte(s.canonical(r, body))),
	}, "\n")
	return hmac.Equal([]byte(hex.EncodeToString(sign(key, text))), []byte(s.value))
}

func (s Signature) canonical(r *http.Request, body []byte) string {
	// Every service but S3 escapes the already escaped path once more.
	path := strings.ReplaceAll(escape(r.URL.EscapedPath()), "%2F", "/")

	query := r.URL.Query()
	query.Del("X-Amz-Signature")
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(query)) {
		for _, value := range slices.Sorted(slices.Values(query[name])) {
			pairs = append(pairs, escape(name)+"="+escape(value))
		}
	}

	lines := []string{r.Method, path, strings.Join(pairs, "&")}
	for _, name := range s.SignedHeaders {
		value := strings.Join(r.Header.Values(name), ",")
		if name == "host" {
			value = r.Host
		}
		lines = append(lines, name+":"+strings.Join(strings.Fields(value), " "))
	}
	return strings.Join(append(lines, "", strings.Join(s.SignedHeaders, ";"), digest(body)), "\n")
}

func escape(s string) string { return strings.ReplaceAll(url.QueryEscape(s), "+", "%20") }

func digest(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

func sign(key []byte, text string) []byte {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(text))
	return mac.Sum(nil)
}
