package marks

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

// What a campaign writes on Nodes and groups.
const (
	// AnnotationCampaign holds a CampaignClaim.
	AnnotationCampaign = "node-drainer/campaign"
	// TaintToGo is as soft as TaintOld, and has the same prefix for the same reason.
	TaintToGo = "status-taint.cluster-autoscaler.kubernetes.io/node-drainer-campaign"
	// AnnotationDoNotDisrupt is Karpenter's own. On a Node, it keeps that from being chosen for drift or consolidation.
	AnnotationDoNotDisrupt = "karpenter.sh/do-not-disrupt"
	// AnnotationSkip is the user's. While it is true, campaigns pass the Node by.
	AnnotationSkip = "node-drainer/skip-campaigns"
	// TagCampaign holds a Hold.
	TagCampaign = "node-drainer/campaign"
)

// CampaignVersion is the format of a CampaignClaim.
const CampaignVersion = 1

// Turn is how near a Node is to what its campaign does with it.
type Turn string

// The turns.
const (
	ToGo    Turn = "to-go"
	InBatch Turn = "in-batch"
	// Finishing is from the order to run a document, reboot or terminate. Only the campaign returns such a Node to service.
	Finishing Turn = "finishing"
)

// CampaignClaim says which campaign has a Node. It counts only while that is running.
type CampaignClaim struct {
	Version  int    `json:"version"`
	Stack    string `json:"stack"`
	Campaign string `json:"campaign"`
	Turn     Turn   `json:"turn"`
	// Kept lists the autoscalers' annotations that we have set.
	Kept []string `json:"kept,omitempty"`
}

// SameCampaign reports whether two claims are of one campaign, or are both empty.
func (c CampaignClaim) SameCampaign(other CampaignClaim) bool {
	return c.Stack == other.Stack && c.Campaign == other.Campaign
}

// Hold says which campaign is rebooting or rolling in a group, and what is to be undone when that ends.
type Hold struct {
	Stack, Campaign string
	// Suspended lists the processes that we have suspended.
	Suspended []string
	// RefreshID names the campaign's refresh, and RollsBack says that it is to be undone if it goes wrong.
	RefreshID string
	RollsBack bool
	// OrderedAt stands for the refresh until that is known to have been started.
	OrderedAt time.Time
}

// Owns reports whether a refresh is the campaign's. One that is pending has no start yet.
func (h Hold) Owns(refreshID string, startedAt, now time.Time) bool {
	const clockSlack, startsWithin = 2 * time.Second, 2 * time.Minute
	if h.OrderedAt.IsZero() {
		return refreshID != "" && refreshID == h.RefreshID
	}
	after := cmp.Or(startedAt, now).Sub(h.OrderedAt)
	return after > -clockSlack && after < startsWithin
}

// HoldIn reads a group's tags. Without the tag it returns the zero Hold.
func HoldIn(tags map[string]string) (h Hold) {
	for field := range strings.FieldsSeq(tags[TagCampaign]) {
		switch key, value, _ := strings.Cut(field, "="); key {
		case "stack":
			h.Stack = value
		case "campaign":
			h.Campaign = value
		case "suspended":
			h.Suspended = append(h.Suspended, value)
		case "refresh":
			h.RefreshID = value
		case "ordered":
			h.OrderedAt, _ = time.Parse(time.RFC3339, value) // One that is garbled stands for no refresh.
		case "rollback":
			h.RollsBack = true
		}
	}
	return h
}

// String is the tag's value. Neither kind of name can have a space, and with the longest it is within a tag's 256 characters.
func (h Hold) String() string {
	fields := []string{"stack=" + h.Stack, "campaign=" + h.Campaign}
	for _, process := range slices.Sorted(slices.Values(h.Suspended)) {
		fields = append(fields, "suspended="+process)
	}
	if h.RefreshID != "" {
		fields = append(fields, "refresh="+h.RefreshID)
	}
	if !h.OrderedAt.IsZero() {
		fields = append(fields, "ordered="+h.OrderedAt.UTC().Format(time.RFC3339))
	}
	if h.RollsBack {
		fields = append(fields, "rollback")
	}
	return strings.Join(fields, " ")
}
