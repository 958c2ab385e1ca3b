// Package balancing names load balancers, and paces the calls that drains make to them.
package balancing

import "strings"

// ID is the last part of a balancer's ARN: targetgroup/NAME/ID or loadbalancer/NAME.
type ID string

// ClassicID returns the ID of a classic balancer.
func ClassicID(name string) ID { return ID("loadbalancer/" + name) }

// TargetGroupID returns the ID in a target group's ARN. For a bare name, the ID is incomplete.
func TargetGroupID(nameOrARN string) ID {
	if _, rest, isARN := strings.Cut(nameOrARN, ":targetgroup/"); isARN {
		nameOrARN = rest
	}
	return ID("targetgroup/" + nameOrARN)
}

// Classic reports whether this is a classic balancer, and not a target group.
func (id ID) Classic() bool { return strings.HasPrefix(string(id), "loadbalancer/") }

// Complete reports whether the ID is enough to make the ARN.
func (id ID) Complete() bool { return id.Classic() || strings.Count(string(id), "/") == 2 }

// Name returns the name that the console shows.
func (id ID) Name() string {
	_, rest, _ := strings.Cut(string(id), "/")
	name, _, _ := strings.Cut(rest, "/")
	return name
}

// Key is the same for a complete and an incomplete ID of one balancer.
func (id ID) Key() string {
	kind, _, _ := strings.Cut(string(id), "/")
	return kind + "/" + id.Name()
}
