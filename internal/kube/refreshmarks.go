package kube

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodedrainer/node-drainer/internal/marks"
	"github.com/nodedrainer/node-drainer/internal/refresh"
)

// RefreshOwner returns whose the Node's refresh marks are, or the zero value.
func (n *Node) RefreshOwner() (owner marks.RefreshOwner) {
	_ = json.Unmarshal([]byte(n.annotations[marks.AnnotationRefresh]), &owner) // A garbled one is nobody's.
	return owner
}

// HasRole reports whether SetRole would change nothing.
func (n *Node) HasRole(role refresh.Role, owner marks.RefreshOwner) bool {
	return rolePatch(n, role, owner) == nil
}

// SetRole gives the Node the marks of its role in a refresh, and with no role takes them off. A Node
// that is gone needs neither.
func (c *Client) SetRole(ctx context.Context, node *Node, role refresh.Role, owner marks.RefreshOwner) error {
	_, err := c.bringUp(ctx, node, func(node *Node) *nodePatch { return rolePatch(node, role, owner) })
	if errors.Is(err, ErrNodeGone) {
		return nil
	}
	return err
}

func rolePatch(node *Node, role refresh.Role, owner marks.RefreshOwner) *nodePatch {
	had, patch := refresh.Role(node.Labels[marks.LabelRefresh]), newNodePatch()
	kept, annotated := node.annotations[marks.AnnotationKept]
	// An annotation that someone else has set or changed is theirs, whatever it says.
	keptByUs := had == refresh.New && kept == "true"
	if role == refresh.New && annotated && !keptByUs {
		role = ""
	}
	if role == refresh.New && !annotated {
		patch.annotations[marks.AnnotationKept] = "true"
	} else if role != refresh.New && keptByUs {
		patch.annotations[marks.AnnotationKept] = nil
	}
	if tainted := node.hasTaint(marks.TaintOld); role == refresh.Old && !tainted {
		patch.spec["taints"] = append(slices.Clone(node.taints), corev1.Taint{Key: marks.TaintOld, Effect: corev1.TaintEffectPreferNoSchedule})
	} else if role != refresh.Old && tainted {
		patch.spec["taints"] = slices.DeleteFunc(slices.Clone(node.taints), func(t corev1.Taint) bool { return t.Key == marks.TaintOld })
	}
	_, labelled := node.Labels[marks.LabelRefresh]
	switch {
	case role == "" && labelled:
		patch.labels[marks.LabelRefresh], patch.annotations[marks.AnnotationRefresh] = nil, nil
	case role != "" && (role != had || node.RefreshOwner() != owner):
		patch.labels[marks.LabelRefresh], patch.annotations[marks.AnnotationRefresh] = role, encode(owner)
	}
	if patch.empty() {
		return nil
	}
	return patch
}
