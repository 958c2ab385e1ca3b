package account

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/nodedrainer/node-drainer/test/sandbox/account/wire"
)

// Error is a failure as an AWS API reports it.
type Error struct {
	Status  int
	Code    string
	Message string
}

func (e *Error) Error() string { return e.Code + ": " + e.Message }

func badRequest(code, format string, args ...any) *Error {
	return &Error{Status: http.StatusBadRequest, Code: code, Message: fmt.Sprintf(format, args...)}
}

func invalid(format string, args ...any) *Error {
	return badRequest("ValidationError", format, args...)
}

// dialect is how a service words the failures that every service has.
type dialect struct {
	denied, throttled, internal, unknownKey, badSignature, expired Error
}

var (
	queryDialect = dialect{
		denied:       Error{Status: 403, Code: "AccessDenied"},
		throttled:    Error{Status: 400, Code: "Throttling", Message: "Rate exceeded"},
		internal:     Error{Status: 500, Code: "InternalFailure", Message: "An internal error has occurred"},
		unknownKey:   Error{Status: 403, Code: "InvalidClientTokenId"},
		badSignature: Error{Status: 403, Code: "SignatureDoesNotMatch"},
		expired:      Error{Status: 403, Code: "ExpiredToken"},
	}
	ec2Dialect = dialect{
		denied:       Error{Status: 403, Code: "UnauthorizedOperation"},
		throttled:    Error{Status: 503, Code: "RequestLimitExceeded", Message: "Request limit exceeded."},
		internal:     Error{Status: 500, Code: "InternalError", Message: "An internal error has occurred"},
		unknownKey:   Error{Status: 401, Code: "AuthFailure"},
		badSignature: Error{Status: 401, Code: "AuthFailure"},
		expired:      Error{Status: 400, Code: "RequestExpired"},
	}
	jsonDialect = dialect{
		denied:       Error{Status: 400, Code: "AccessDeniedException"},
		throttled:    Error{Status: 400, Code: "ThrottlingException", Message: "Rate exceeded"},
		internal:     queryDialect.internal,
		unknownKey:   Error{Status: 400, Code: "UnrecognizedClientException"},
		badSignature: Error{Status: 400, Code: "InvalidSignatureException"},
		expired:      Error{Status: 400, Code: "ExpiredTokenException"},
	}
	restDialect = dialect{
		denied:       Error{Status: 403, Code: "AccessDeniedException"},
		throttled:    Error{Status: 429, Code: "TooManyRequestsException", Message: "Rate exceeded"},
		internal:     queryDialect.internal,
		unknownKey:   Error{Status: 403, Code: "UnrecognizedClientException"},
		badSignature: Error{Status: 403, Code: "InvalidSignatureException"},
		expired:      Error{Status: 403, Code: "ExpiredTokenException"},
	}
)

func (d dialect) denying(status int, code string) dialect {
	d.denied.Status, d.denied.Code = status, code
	return d
}

func (d dialect) throttling(status int, code string) dialect {
	d.throttled.Status, d.throttled.Code = status, code
	return d
}

// saying returns a copy of the error with the given message.
func (e Error) saying(format string, args ...any) *Error {
	e.Message = fmt.Sprintf(format, args...)
	return &e
}

type service struct {
	protocol wire.Protocol
	dialect
	operations map[string]operation
}

// actionOf takes a service's signing name, which is the prefix of its actions unless it is CloudWatch's.
func actionOf(signingName, operation string) string {
	return strings.Replace(signingName, "monitoring", "cloudwatch", 1) + ":" + operation
}

// services are keyed by signing name.
var services = map[string]service{
	"autoscaling":          {wire.Query, queryDialect, autoScalingOperations},
	"ec2":                  {wire.EC2Query, ec2Dialect, ec2Operations},
	"eks":                  {wire.RESTJSON, restDialect, eksOperations},
	"elasticloadbalancing": {wire.Query, queryDialect, targetGroupOperations},
	"logs":                 {wire.JSON11, jsonDialect, logsOperations},
	"monitoring":           {wire.JSON10, queryDialect, alarmOperations},
	"secretsmanager":       {wire.JSON11, jsonDialect, secretOperations},
	"sns":                  {wire.Query, queryDialect.denying(403, "AuthorizationError").throttling(429, "Throttled"), snsOperations},
	"sqs":                  {wire.JSON10, jsonDialect.denying(403, "AccessDenied").throttling(400, "RequestThrottled"), sqsOperations},
	"ssm":                  {wire.JSON11, jsonDialect, systemsManagerOperations},
	"sts":                  {wire.Query, queryDialect, stsOperations},
	// These have no operations until a handler is mounted.
	"events": {protocol: wire.JSON11, dialect: jsonDialect},
	"lambda": {protocol: wire.RESTJSON, dialect: restDialect},
	"states": {protocol: wire.JSON10, dialect: jsonDialect},
}

// operation is one API call. Both functions run under the account's lock.
type operation struct {
	// resources names what the caller's policy must allow the action on.
	resources func(*Account, wire.Params) []resource
	run       func(*Account, *request) (wire.Object, error)
}

// resource is a thing that IAM is asked about, with the condition keys that it brings.
type resource struct {
	arn     string
	context map[string][]string
}

// wildcard serves actions without resource-level permissions, which only Resource "*" allows.
func wildcard(*Account, wire.Params) []resource { return []resource{{arn: "*"}} }

// tagged returns a resource whose tags are visible under the global key and the service's own.
func tagged(service, arn string, tags map[string]string) resource {
	context := map[string][]string{}
	for key, value := range tags {
		context["aws:ResourceTag/"+key] = []string{value}
		context[service+":ResourceTag/"+key] = []string{value}
	}
	return resource{arn: arn, context: context}
}

// paging describes how an operation splits its answer.
type paging struct {
	token, size       string // the names of the parameters
	fallback, maximum int
	errorCode         string
}

// SetShortPages has each list answer with an empty page, and then with one item a page, as AWS may even when asked by name.
func (a *Account) SetShortPages(on bool) {
	defer a.lock()()
	a.shortPages = on
}

// page returns the part of items that the request asks for, and the token for the rest, or nil. The
// token names the next item and not its position, so items must be sorted by key, and may come and
// go between pages.
func page[T any](a *Account, items []T, key func(T) string, params wire.Params, p paging) ([]T, any, error) {
	size := params.Int(p.size, p.fallback)
	if size < 1 || size > p.maximum {
		return nil, nil, badRequest(p.errorCode, "%s must be between 1 and %d", p.size, p.maximum)
	}
	from, err := base64.RawURLEncoding.DecodeString(params[p.token])
	if err != nil {
		return nil, nil, badRequest(p.errorCode, "The %s is not valid", p.token)
	}
	items = slices.DeleteFunc(slices.Clone(items), func(item T) bool { return key(item) < string(from) })
	if a.shortPages && len(from) == 0 {
		// This token names a key before all others.
		return nil, base64.RawURLEncoding.EncodeToString([]byte{0}), nil
	}
	if a.shortPages {
		size = 1
		slices.SortFunc(items, func(x, y T) int { return strings.Compare(key(x), key(y)) })
	}
	if len(items) <= size {
		return items, nil, nil
	}
	return items[:size], base64.RawURLEncoding.EncodeToString([]byte(key(items[size]))), nil
}
