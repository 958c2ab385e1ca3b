package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodedrainer/node-drainer/internal/marks"
	"github.com/nodedrainer/node-drainer/internal/refresh"
)

// RefreshRecord returns the zero value for a Node that has no marks of a refresh.
func (n *Node) RefreshRecord() (record marks.RefreshRecord) {
	_ = json.Unmarshal([]byte(n.annotations[marks.AnnotationRefresh]), &record) // A garbled one is nobody's.
	record.Role = cmp.Or(record.Role, n.Labels[marks.LabelRefresh])
	return record
}

// HasRole reports whether SetRole would change nothing.
func (n *Node) HasRole(record marks.RefreshRecord) bool { return rolePatch(n, record) == nil }

// SetRole gives the Node the marks of its role in a refresh, and with no role takes them off. A Node
// that is gone needs neither.
func (c *Client) SetRole(ctx context.Context, node *Node, record marks.RefreshRecord) error {
	had := node.RefreshRecord().StateMachine
	_, err := c.bringUp(ctx, node, func(node *Node) *nodePatch {
		// Another stack may have made marks its own that were nobody's when the Node was read.
		if owner := node.RefreshRecord().StateMachine; !slices.Contains([]string{"", had, record.StateMachine}, owner) {
			return nil
		}
		return rolePatch(node, record)
	})
	if errors.Is(err, ErrNodeGone) {
		return nil
	}
	return err
}

func rolePatch(node *Node, record marks.RefreshRecord) *nodePatch {
	role, had, patch := refresh.Role(record.Role), refresh.Role(node.RefreshRecord().Role), newNodePatch()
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
	if _, labelled := node.Labels[marks.LabelRefresh]; labelled {
		patch.labels[marks.LabelRefresh] = nil
	}
	switch _, recorded := node.annotations[marks.AnnotationRefresh]; {
	case role == "" && recorded:
		patch.annotations[marks.AnnotationRefresh] = nil
	case role != "" && node.RefreshRecord() != record:
		patch.annotations[marks.AnnotationRefresh] = encode(record)
	}
	if patch.empty() {
		return nil
	}
	return patch
}
