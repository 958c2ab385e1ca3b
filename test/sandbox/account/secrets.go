package account

import (
	"crypto/rand"
	"strings"
	"time"

	"github.com/nodedrainer/node-drainer/test/sandbox/account/wire"
)

type secret struct {
	name, arn      string
	value, version string
	changed        time.Time
}

// PutSecret creates a secret, or rotates it to a new value. It returns the ARN, which ends in six
// random characters.
func (a *Account) PutSecret(name, value string) string {
	defer a.lock()()
	s := a.findSecret(name)
	if s == nil {
		s = &secret{name: name, arn: secretARN(name) + "-" + rand.Text()[:6]}
		a.secrets[name] = s
	}
	s.value, s.version, s.changed = value, newUUID(), time.Now()
	return s.arn
}

// DeleteSecret deletes a secret by name or ARN, if there is one.
func (a *Account) DeleteSecret(id string) {
	defer a.lock()()
	if s := a.findSecret(id); s != nil {
		delete(a.secrets, s.name)
	}
}

func secretARN(name string) string { return arn("secretsmanager", "secret:"+name) }

// findSecret takes a name, an ARN, or an ARN without its suffix.
func (a *Account) findSecret(id string) *secret {
	for _, s := range a.secrets {
		if s.arn == id {
			return s
		}
	}
	return a.secrets[strings.TrimPrefix(id, secretARN(""))]
}

var secretOperations = map[string]operation{
	"GetSecretValue": {namedSecret, (*Account).getSecretValue},
}

// namedSecret is the full ARN however the secret was named, so a policy must allow for the suffix.
func namedSecret(a *Account, p wire.Params) []resource {
	id := p["SecretId"]
	if s := a.findSecret(id); s != nil {
		return []resource{{arn: s.arn}}
	}
	if !strings.HasPrefix(id, "arn:") {
		id = secretARN(id) + "-??????"
	}
	return []resource{{arn: id}}
}

func (a *Account) getSecretValue(req *request) (wire.Object, error) {
	s := a.findSecret(req.params["SecretId"])
	if s == nil {
		return nil, badRequest("ResourceNotFoundException", "Secrets Manager can't find the specified secret.")
	}
	return wire.Object{
		"ARN":           s.arn,
		"Name":          s.name,
		"SecretString":  s.value,
		"VersionId":     s.version,
		"VersionStages": []string{"AWSCURRENT"},
		"CreatedDate":   s.changed,
	}, nil
}
