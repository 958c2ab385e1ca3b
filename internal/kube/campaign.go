package kube

import (
	"context"
	"encoding/json"
	"errors"
	"net/url"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodedrainer/node-drainer/internal/landing"
	"github.com/nodedrainer/node-drainer/internal/marks"
	"github.com/nodedrainer/node-drainer/internal/serving"
)

// CampaignClaim returns the zero value for a Node that no campaign has.
func (n *Node) CampaignClaim() (claim marks.CampaignClaim) {
	_ = json.Unmarshal([]byte(n.annotations[marks.AnnotationCampaign]), &claim) // A garbled one is nobody's.
	return claim
}

// HasCampaignMarks is true too if the claim was garbled, or removed without its taint.
func (n *Node) HasCampaignMarks() bool {
	_, claimed := n.annotations[marks.AnnotationCampaign]
	return claimed || n.hasTaint(marks.TaintToGo)
}

// Claiming is what a campaign wants on a Node.
type Claiming struct {
	marks.CampaignClaim
	Taint bool
	// Ended is the claim of a campaign that is no longer running, whose place it may take.
	Ended marks.CampaignClaim
}

// Claim gives the Node to a campaign unless another has it, and returns the claim that then stands. A Node that is gone is nobody's.
func (c *Client) Claim(ctx context.Context, node *Node, claiming Claiming) (marks.CampaignClaim, error) {
	node, err := c.bringUp(ctx, node, func(node *Node) *nodePatch {
		if had := node.CampaignClaim(); had.Campaign != "" && !had.SameCampaign(claiming.CampaignClaim) && !had.SameCampaign(claiming.Ended) {
			return nil
		}
		return claiming.patchFor(node)
	})
	if errors.Is(err, ErrNodeGone) {
		return marks.CampaignClaim{}, nil
	} else if err != nil {
		return marks.CampaignClaim{}, err
	}
	return node.CampaignClaim(), nil
}

// Unclaim takes a campaign's marks off the Node, and leaves those of any other.
func (c *Client) Unclaim(ctx context.Context, node *Node, of marks.CampaignClaim) error {
	_, err := c.Claim(ctx, node, Claiming{Ended: of})
	return err
}

// keeps returns the annotation that keeps the Node's autoscaler from removing it, if the claim calls for that. The
// cluster-autoscaler is held off only from the batch, whose Nodes it would find empty.
func (c Claiming) keeps(node *Node) string {
	switch {
	case c.Campaign == "":
		return ""
	case node.ManagedByKarpenter():
		return marks.AnnotationDoNotDisrupt
	case c.Turn != marks.ToGo:
		return marks.AnnotationKept
	default:
		return ""
	}
}

func (c Claiming) patchFor(node *Node) *nodePatch {
	claim, had, keeps, patch := c.CampaignClaim, node.CampaignClaim(), c.keeps(node), newNodePatch()
	for _, key := range []string{marks.AnnotationDoNotDisrupt, marks.AnnotationKept} {
		// An annotation that someone else has set or changed is theirs, whatever it says.
		value, annotated := node.annotations[key]
		switch ours := slices.Contains(had.Kept, key) && value == "true"; {
		case key == keeps && !annotated:
			patch.annotations[key], claim.Kept = "true", []string{key}
		case key == keeps && ours:
			claim.Kept = []string{key}
		case ours:
			patch.annotations[key] = nil
		}
	}
	if tainted := node.hasTaint(marks.TaintToGo); c.Taint && !tainted {
		patch.spec["taints"] = append(slices.Clone(node.taints), corev1.Taint{Key: marks.TaintToGo, Effect: corev1.TaintEffectPreferNoSchedule})
	} else if !c.Taint && tainted {
		patch.spec["taints"] = slices.DeleteFunc(slices.Clone(node.taints), func(t corev1.Taint) bool { return t.Key == marks.TaintToGo })
	}
	switch text, claimed := node.annotations[marks.AnnotationCampaign]; {
	case claim.Campaign == "" && claimed:
		patch.annotations[marks.AnnotationCampaign] = nil
	case claim.Campaign != "" && text != encode(claim):
		patch.annotations[marks.AnnotationCampaign] = encode(claim)
	}
	if patch.empty() {
		return nil
	}
	return patch
}

// DriftedNodes names the Nodes whose NodeClaims Karpenter has found to differ from their NodePools.
func (c *Client) DriftedNodes(ctx context.Context) (names []string, err error) {
	for token := ""; ; {
		var page struct {
			Metadata metav1.ListMeta
			Items    []struct {
				Status struct {
					NodeName   string
					Conditions []struct{ Type, Status string }
				}
			}
		}
		query := url.Values{"limit": {strconv.Itoa(nodePage)}, "continue": {token}}
		if err := c.getJSONWith(ctx, "/apis/karpenter.sh/v1/nodeclaims", query, &page); err != nil {
			return nil, err
		}
		for _, claim := range page.Items {
			if slices.Contains(claim.Status.Conditions, struct{ Type, Status string }{"Drifted", "True"}) {
				names = append(names, claim.Status.NodeName)
			}
		}
		token = page.Metadata.Continue
		if token == "" {
			return names, nil
		}
	}
}

// HasPodSince reports whether a pod that a drain would move has come to the node since the given time.
func (c *Client) HasPodSince(ctx context.Context, node string, since time.Time) (found bool, err error) {
	err = c.eachMovablePod(ctx, node, func(object *corev1.Pod) {
		pod := podOf(object)
		found = found || !pod.Terminating() && (pod.StartedAt.IsZero() || pod.StartedAt.After(since))
	})
	return found, err
}

// MovesFrom returns a move for each pod of a workload that a drain of the node would take, if it began at the given time.
func (c *Client) MovesFrom(ctx context.Context, node string, since time.Time) (moves []landing.Move, err error) {
	if node == "" {
		return nil, errNoName
	}
	err = c.eachMovablePod(ctx, node, func(object *corev1.Pod) {
		pod := podOf(object)
		id := pod.Workload
		if id == (serving.ID{}) || id.Kind == serving.BarePod || pod.Terminating() {
			return
		}
		moves = append(moves, landing.MoveOf(pod, since))
	})
	return moves, err
}
