package account

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/nodedrainer/node-drainer/test/sandbox/account/iam"
)

// Role is an IAM role, with its policy documents as resolved JSON.
type Role struct {
	ARN string
	// Trust says who may assume the role. Without it nobody can.
	Trust    json.RawMessage
	Policies []json.RawMessage
}

// Grant is an action, as written in a role's policy, and whether it ever allowed a call.
type Grant struct {
	Role   string
	Action string
	Used   bool
}

type grantKey struct{ role, action string }

type role struct {
	arn string
	// id tells a role from an earlier one of the same name.
	id       string
	trust    iam.Policy
	policies []iam.Policy
	revoked  map[string]bool
}

func (r *role) name() string { return path.Base(r.arn) }

// PutRole creates a role or replaces its policies. It refuses a policy that it cannot evaluate.
func (a *Account) PutRole(spec Role) error {
	var trust iam.Policy
	var err error
	if len(spec.Trust) > 0 {
		if trust, err = iam.Parse(spec.Trust); err != nil {
			return fmt.Errorf("trust policy of %s: %w", spec.ARN, err)
		}
	}
	policies := make([]iam.Policy, len(spec.Policies))
	for i, document := range spec.Policies {
		if policies[i], err = iam.Parse(document); err != nil {
			return fmt.Errorf("policy of %s: %w", spec.ARN, err)
		}
	}

	defer a.lock()()
	r := a.roles[spec.ARN]
	if r == nil {
		r = &role{arn: spec.ARN, id: "AROA" + strings.ToUpper(randomHex(17)), revoked: map[string]bool{}}
		a.roles[spec.ARN] = r
	}
	r.trust, r.policies = trust, policies
	for _, policy := range policies {
		for _, action := range policy.Grants() {
			if key := (grantKey{r.arn, action}); !a.grants[key] {
				a.grants[key] = false
			}
		}
	}
	return nil
}

// DeleteRole deletes a role and ends its sessions.
func (a *Account) DeleteRole(roleARN string) {
	defer a.lock()()
	delete(a.roles, roleARN)
}

// Revoke takes one action out of a role until restore is called.
func (a *Account) Revoke(roleARN, action string) (restore func(), err error) {
	defer a.lock()()
	r, err := a.findRole(roleARN)
	if err != nil {
		return nil, err
	}
	action = strings.ToLower(action)
	r.revoked[action] = true
	return func() {
		defer a.lock()()
		delete(r.revoked, action)
	}, nil
}

// Allowed reports whether a role's policies allow an action, for a service that acts in that role.
func (a *Account) Allowed(roleARN, action, resourceARN string) bool {
	defer a.lock()()
	r := a.roles[roleARN]
	return r != nil && a.decide(r, action, resource{arn: resourceARN}).Allowed
}

// Grants returns every action that a role has ever been granted, sorted by role and action.
func (a *Account) Grants() []Grant {
	defer a.lock()()
	var grants []Grant
	for key, used := range a.grants {
		grants = append(grants, Grant{Role: key.role, Action: key.action, Used: used})
	}
	slices.SortFunc(grants, func(x, y Grant) int {
		return cmp.Or(cmp.Compare(x.Role, y.Role), cmp.Compare(x.Action, y.Action))
	})
	return grants
}

func (a *Account) findRole(roleARN string) (*role, error) {
	if r := a.roles[roleARN]; r != nil {
		return r, nil
	}
	return nil, badRequest("NoSuchEntity", "The role %s cannot be found.", roleARN)
}

// permit fails unless the caller may take the action on every one of the resources.
func (a *Account) permit(req *request, action string, resources []resource) error {
	if req.caller == a.admin {
		return nil
	}
	for _, res := range resources {
		decision := a.decide(req.caller.role, action, res)
		if decision.Allowed {
			continue
		}
		reason := "because no identity-based policy allows the " + action + " action"
		if decision.Denied {
			reason = "with an explicit deny in an identity-based policy"
		}
		return req.denied.saying("User: %s is not authorized to perform: %s on resource: %s %s",
			req.caller.arn(), action, res.arn, reason)
	}
	return nil
}

func (a *Account) decide(r *role, action string, res resource) iam.Decision {
	if r.revoked[strings.ToLower(action)] {
		return iam.Decision{}
	}
	decision := iam.Evaluate(iamRequest(r.arn, action, res), r.policies...)
	for _, granted := range decision.Grants {
		a.grants[grantKey{r.arn, granted}] = true
	}
	return decision
}

func iamRequest(principal, action string, res resource) iam.Request {
	context := map[string][]string{
		"aws:PrincipalArn":     {principal},
		"aws:PrincipalAccount": {ID},
		"aws:ResourceAccount":  {ID},
		"aws:RequestedRegion":  {Region},
		// The sandbox's plain HTTP stands for AWS's TLS.
		"aws:SecureTransport": {"true"},
	}
	maps.Copy(context, res.context)
	return iam.Request{
		Action:     action,
		Resource:   res.arn,
		Principals: []string{principal, ID, iamPrefix + "root"},
		Context:    context,
	}
}
