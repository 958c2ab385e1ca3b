package account

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"regexp"
	"time"

	"github.com/nodedrainer/node-drainer/test/sandbox/account/iam"
	"github.com/nodedrainer/node-drainer/test/sandbox/account/wire"
)

const iamPrefix = "arn:" + Partition + ":iam::" + ID + ":"

// AdminARN is the user behind AdminCredentials.
const AdminARN = iamPrefix + "user/admin"

// Credentials sign requests to one Account. They are random, and worthless anywhere else.
type Credentials struct {
	AccessKeyID     string
	SecretAccessKey string
	SessionToken    string
}

type session struct {
	Credentials
	role    *role // nil for the administrator
	name    string
	expires time.Time // zero for never
}

// AdminCredentials may do everything. They have no session token.
func (a *Account) AdminCredentials() Credentials { return a.admin.Credentials }

// Credentials starts a session in a role, as Lambda does for a function. It does not expire.
func (a *Account) Credentials(roleARN string) (Credentials, error) {
	defer a.lock()()
	r, err := a.findRole(roleARN)
	if err != nil {
		return Credentials{}, err
	}
	return a.newSession(r, "function").Credentials, nil
}

func (a *Account) newSession(r *role, name string) *session {
	s := &session{role: r, name: name}
	s.AccessKeyID, s.SecretAccessKey = "AKIA"+rand.Text()[:16], randomHex(40)
	if r != nil {
		// Real tokens are base64, so they too have characters that a URL must escape.
		s.AccessKeyID, s.SessionToken = "ASIA"+rand.Text()[:16], rand.Text()+"/+"+rand.Text()+"=="
	}
	a.sessions[s.AccessKeyID] = s
	return s
}

// orphaned reports whether the session's role has been deleted.
func (a *Account) orphaned(s *session) bool { return s.role != nil && a.roles[s.role.arn] != s.role }

func (s *session) expired() bool { return !s.expires.IsZero() && time.Now().After(s.expires) }

// principal is the caller as policies name it.
func (s *session) principal() string {
	if s.role == nil {
		return AdminARN
	}
	return s.role.arn
}

// arn is the caller as STS names it, which drops the role's path.
func (s *session) arn() string {
	if s.role == nil {
		return AdminARN
	}
	return fmt.Sprintf("arn:%s:sts::%s:assumed-role/%s/%s", Partition, ID, s.role.name(), s.name)
}

func (s *session) userID() string {
	if s.role == nil {
		return "AIDASANDBOXADMIN00000"
	}
	return s.role.id + ":" + s.name
}

var stsOperations = map[string]operation{
	"AssumeRole": {
		func(_ *Account, p wire.Params) []resource { return []resource{roleToAssume(p)} },
		(*Account).assumeRole,
	},
	"GetCallerIdentity": {
		func(*Account, wire.Params) []resource { return nil }, // It needs no permission.
		func(_ *Account, req *request) (wire.Object, error) {
			return wire.Object{"Account": ID, "Arn": req.caller.arn(), "UserId": req.caller.userID()}, nil
		},
	},
}

func roleToAssume(p wire.Params) resource {
	context := map[string][]string{"sts:RoleSessionName": {p["RoleSessionName"]}}
	if id, ok := p["ExternalId"]; ok {
		context["sts:ExternalId"] = []string{id}
	}
	return resource{arn: p["RoleArn"], context: context}
}

var sessionName = regexp.MustCompile(`^[\w+=,.@-]{2,64}$`)

func (a *Account) assumeRole(req *request) (wire.Object, error) {
	name, seconds := req.params["RoleSessionName"], req.params.Int("DurationSeconds", 3600)
	if !sessionName.MatchString(name) {
		return nil, invalid("Value '%s' at 'roleSessionName' failed to satisfy constraint: %s", name, sessionName)
	}
	// An hour is both a role's default maximum and the limit when one role assumes another.
	if seconds < 900 || seconds > 3600 {
		return nil, invalid("The requested DurationSeconds must be between 900 and 3600")
	}
	wanted := roleToAssume(req.params)
	r := a.roles[wanted.arn]
	if r == nil || !iam.Evaluate(iamRequest(req.caller.principal(), "sts:AssumeRole", wanted), r.trust).Allowed {
		return nil, req.denied.saying("User: %s is not authorized to perform: sts:AssumeRole on resource: %s",
			req.caller.arn(), wanted.arn)
	}
	s := a.newSession(r, name)
	s.expires = time.Now().Add(cmp.Or(a.options.SessionLifetime, time.Duration(seconds)*time.Second))
	return wire.Object{
		"AssumedRoleUser": wire.Object{"Arn": s.arn(), "AssumedRoleId": s.userID()},
		"Credentials": wire.Object{
			"AccessKeyId":     s.AccessKeyID,
			"SecretAccessKey": s.SecretAccessKey,
			"SessionToken":    s.SessionToken,
			"Expiration":      s.expires,
		},
	}, nil
}
