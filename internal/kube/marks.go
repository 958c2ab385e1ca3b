package kube

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"

	"github.com/nodedrainer/node-drainer/internal/balancing"
	"github.com/nodedrainer/node-drainer/internal/marks"
	"github.com/nodedrainer/node-drainer/internal/rotation"
)

// ErrNodeGone says that the Node was deleted, or replaced by another of the same name.
var ErrNodeGone = errors.New("the Node is gone")

// ErrNodeChanged says that someone has written the Node since it was read.
var ErrNodeChanged = errors.New("someone else has written the Node first")

const maxConflicts = 8

// autoscalerTaint goes on a Node that the cluster-autoscaler is removing. Controllers deregister such a node.
const autoscalerTaint = "ToBeDeletedByClusterAutoscaler"

// Changes is what a drain can want on its Node besides the cordon.
type Changes struct {
	Exclude      bool
	Taint        bool
	OutOfService bool // safe only when the machine is off
	Targets      map[balancing.ID][]int32
	Staying      map[string]rotation.Listing
	// Withdrawal takes the place of the execution's last, unless it is nil.
	Withdrawal *marks.Withdrawal
}

// Marking is the cordon, a claim and the Changes. What is there already is left as it is, and is not recorded as ours.
type Marking struct {
	Changes
	Claim marks.Claim
	// Renew writes the claim even if the execution has one, so that the sweep sees a redrive begin.
	Renew bool
	Link  string
	// OurCordon says that a cordon which the record does not list was made by Cordon.
	OurCordon bool
	// Lost says that the drain has marked the Node before, so that a missing claim was removed by someone.
	Lost bool
	// KeepsServing is the clock of a drain that keeps last replicas, and otherwise nil.
	KeepsServing func() time.Time
	// Parked says that the drain evicts nothing for now, while others may.
	Parked bool
}

// Mark brings the Node up to a marking, with its record, in one patch, or in none if nothing is missing.
func (c *Client) Mark(ctx context.Context, node *Node, marking Marking) (*Node, error) {
	return c.bringUp(ctx, node, marking.patchFor)
}

// bareCordoner is the field manager of a cordon that comes without our marks. It tells whose that is when the step's own
// word has been lost, and the API server forgets it when anyone uncordons.
const bareCordoner = "node-drainer-cordon"

// Cordon makes the Node unschedulable, and leaves no marks.
func (c *Client) Cordon(ctx context.Context, node *Node) (*Node, error) {
	return c.bringUp(ctx, node, func(node *Node) *nodePatch {
		if node.Unschedulable {
			return nil
		}
		patch := newNodePatch()
		patch.spec["unschedulable"], patch.manager = true, bareCordoner
		return patch
	})
}

// bringUp sends the patch that the Node needs, and works it out again whenever another writer is quicker.
func (c *Client) bringUp(ctx context.Context, node *Node, patchFor func(*Node) *nodePatch) (*Node, error) {
	raced := func(err error) bool { return errors.Is(err, ErrNodeChanged) }
	err := retry.OnError(wait.Backoff{Steps: maxConflicts}, raced, func() error {
		patch := patchFor(node)
		if patch == nil {
			return nil
		}
		patched, err := c.patchNode(ctx, node, patch)
		if !raced(err) {
			node = patched
			return err
		}
		switch fresh, err := c.Node(ctx, node.Name); {
		case err != nil:
			return err
		case fresh == nil || fresh.UID != node.UID:
			return ErrNodeGone
		default:
			node = fresh
			return ErrNodeChanged
		}
	})
	return node, err
}

// Unmark drops the claims of the given executions. With the last claim it undoes all that the marks
// list. It fails with ErrNodeChanged if the Node is not as it was read: a new drain may have begun.
func (c *Client) Unmark(ctx context.Context, node *Node, executions []string) error {
	record, patch := node.Marks, newNodePatch()
	record.Claims = record.Without(executions...)
	if len(record.Claims) > 0 {
		patch.annotations[marks.AnnotationMarks] = encode(record)
	} else {
		patch.annotations[marks.AnnotationMarks], patch.annotations[marks.AnnotationExecution] = nil, nil
		patch.labels[marks.LabelDraining] = nil
		if record.Excluded {
			patch.labels[corev1.LabelNodeExcludeBalancers] = nil
		}
		if record.ExcludedWas != "" {
			patch.labels[corev1.LabelNodeExcludeBalancers] = record.ExcludedWas
		}
		if record.Cordoned {
			patch.spec["unschedulable"] = nil
		}
		patch.spec["taints"] = slices.DeleteFunc(slices.Clone(node.taints), func(taint corev1.Taint) bool {
			return slices.Contains(record.Taints, taint.Key)
		})
	}
	_, err := c.patchNode(ctx, node, patch)
	return err
}

// AnnounceRestore records that the sweep may change the instance's registrations until the given
// time. It fails as Unmark does.
func (c *Client) AnnounceRestore(ctx context.Context, node *Node, until time.Time) (*Node, error) {
	record, patch := node.Marks, newNodePatch()
	record.RestoringUntil = until
	patch.annotations[marks.AnnotationMarks] = encode(record)
	return c.patchNode(ctx, node, patch)
}

// SetWithdrawal shortens an execution's list of the pods that are out of rotation. It fails as Unmark does, so that of two
// drains which leave a pod's return to each other, one looks again.
func (c *Client) SetWithdrawal(ctx context.Context, node *Node, executionARN string, rest marks.Withdrawal) (*Node, error) {
	patch := newNodePatch()
	patch.annotations[marks.AnnotationMarks] = encode(node.Marks.WithWithdrawal(executionARN, rest))
	return c.patchNode(ctx, node, patch)
}

type nodePatch struct {
	labels, annotations, spec map[string]any
	// manager is who the API server records as the writer, if that is not just our program.
	manager string
}

func newNodePatch() *nodePatch {
	return &nodePatch{labels: map[string]any{}, annotations: map[string]any{}, spec: map[string]any{}}
}

func (p *nodePatch) empty() bool { return len(p.labels)+len(p.annotations)+len(p.spec) == 0 }

func (m Marking) patchFor(node *Node) *nodePatch {
	record, patch := node.Marks, newNodePatch()
	record.Version = max(record.Version, marks.Version)
	claimed := record.ClaimOf(m.Claim.Execution)
	record.Cordoned = record.Cordoned || m.OurCordon || node.bareCordon
	record.Lost = record.Lost || m.Lost && claimed.Execution == "" && node.Unschedulable
	if m.Renew || claimed.Execution == "" || !claimed.Deadline.Equal(m.Claim.Deadline) {
		record.Claims = append(record.Without(m.Claim.Execution), m.Claim)
		patch.annotations[marks.AnnotationExecution] = m.Link
	}
	if node.Labels[marks.LabelDraining] == "" {
		patch.labels[marks.LabelDraining] = "true"
	}
	switch {
	case !node.Unschedulable:
		patch.spec["unschedulable"], record.Cordoned, record.KeepsServingSince = true, true, time.Time{}
	case m.Parked && len(record.Without(m.Claim.Execution)) == 0:
		// It gives up its place in the order of drains, or none of the later ones could count on its replicas.
		record.KeepsServingSince = time.Time{}
	case m.KeepsServing != nil && !m.Parked && record.KeepsServingSince.IsZero():
		// This time must be from after the cordon took effect, so it cannot go into the cordon's own patch.
		record.KeepsServingSince = m.KeepsServing()
	}
	if m.Exclude && !node.Excluded() {
		patch.labels[corev1.LabelNodeExcludeBalancers], record.Excluded = "true", true
		record.ExcludedWas = node.Labels[corev1.LabelNodeExcludeBalancers]
		if !node.mayBeExcluded() && !node.hasTaint(autoscalerTaint) {
			record.ExcludedAt = m.Claim.At
		}
	}
	taints := slices.Clone(node.taints)
	for key, wanted := range map[string]bool{marks.TaintDraining: m.Taint, corev1.TaintNodeOutOfService: m.OutOfService} {
		if wanted && !node.hasTaint(key) {
			taints = append(taints, corev1.Taint{Key: key, Effect: corev1.TaintEffectNoExecute, TimeAdded: new(metav1.Now())})
			patch.spec["taints"], record.Taints = taints, union(record.Taints, []string{key})
		}
	}
	record.Targets = map[balancing.ID][]int32{}
	maps.Copy(record.Targets, node.Marks.Targets)
	for id, ports := range m.Targets {
		record.Targets[id] = union(record.Targets[id], ports)
	}
	record = record.WithStaying(m.Staying)
	if m.Withdrawal != nil {
		record = record.WithWithdrawal(m.Claim.Execution, *m.Withdrawal)
	}
	if text := encode(record); text != node.annotations[marks.AnnotationMarks] {
		patch.annotations[marks.AnnotationMarks] = text
	}
	if patch.empty() {
		return nil
	}
	return patch
}

// patchNode names the version that it read, so that no other writer's taint or mark is lost.
func (c *Client) patchNode(ctx context.Context, node *Node, patch *nodePatch) (*Node, error) {
	body := encode(map[string]any{
		"metadata": map[string]any{"resourceVersion": node.version, "labels": patch.labels, "annotations": patch.annotations},
		"spec":     patch.spec,
	})
	request := c.core.Patch(types.MergePatchType).Resource("nodes").Name(node.Name).Body([]byte(body))
	if patch.manager != "" {
		request = request.Param("fieldManager", patch.manager)
	}
	var patched corev1.Node
	switch err := c.do(ctx, request, &patched); {
	case apierrors.IsConflict(err) || apierrors.IsNotFound(err):
		return nil, ErrNodeChanged
	case err != nil:
		return nil, err
	}
	return nodeOf(&patched), nil
}

func union[T string | int32](a, b []T) []T {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

// encode is for values made of strings, numbers and times, which always marshal.
func encode(value any) string {
	text, _ := json.Marshal(value)
	return string(text)
}
