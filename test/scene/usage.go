package scene

import (
	"maps"
	"net/http"
	"sync"

	"github.com/nodedrainer/node-drainer/test/sandbox"
)

// Grant is an IAM action of one of the template's roles, which is named by its logical ID.
type Grant struct{ Role, Action string }

// Usage holds all that was granted in any finished scene, and whether any of them used it.
type Usage struct {
	IAM        map[Grant]bool
	Kubernetes map[sandbox.Permission]bool
}

var (
	usageMu sync.Mutex
	usage   = Usage{IAM: map[Grant]bool{}, Kubernetes: map[sandbox.Permission]bool{}}
)

// Used returns the usage so far. Call it after Run.
func Used() Usage {
	usageMu.Lock()
	defer usageMu.Unlock()
	return Usage{maps.Clone(usage.IAM), maps.Clone(usage.Kubernetes)}
}

// noteRoles remembers which logical ID each role has, since a destroyed stack no longer tells.
func (s *Scene) noteRoles() {
	for _, stack := range s.Stacks() {
		for _, role := range stack.Resources("AWS::IAM::Role") {
			s.roles[role.ARN()] = role.LogicalID
		}
	}
}

func (s *Scene) recordUsage() error {
	s.noteRoles()
	permissions, err := Checkout().Permissions()
	if err != nil {
		return err
	}
	entries, err := s.Sandbox.Audit()
	if err != nil {
		return err
	}
	usageMu.Lock()
	defer usageMu.Unlock()
	for _, granted := range s.Account.Grants() {
		if role, ok := s.roles[granted.Role]; ok {
			grant := Grant{role, granted.Action}
			usage.IAM[grant] = usage.IAM[grant] || granted.Used
		}
	}
	for _, p := range permissions {
		used := usage.Kubernetes[p]
		for _, e := range entries {
			used = used || e.Code != http.StatusForbidden && e.Verb == p.Verb && e.Group == p.Group && resourceOf(e) == p.Resource &&
				(p.Namespace == "" || p.Namespace == e.Namespace)
		}
		usage.Kubernetes[p] = used
	}
	return nil
}
