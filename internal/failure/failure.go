// Package failure says what went wrong, and what a person should do about it.
package failure

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/nodedrainer/node-drainer/internal/display"
)

// Name is the stable name under which an execution fails.
type Name string

// The error names. Each has an entry in docs/troubleshooting.md.
const (
	BadInput             Name = "BadInput"
	RoleNotMapped        Name = "RoleNotMapped"
	VerbNotGranted       Name = "VerbNotGranted"
	ClusterUnreachable   Name = "ClusterUnreachable"
	ClusterMisconfigured Name = "ClusterMisconfigured"
	IAMPermissionMissing Name = "IAMPermissionMissing"
	RequestRefused       Name = "RequestRefused"
	DrainBlocked         Name = "DrainBlocked"
	AlarmMissing         Name = "AlarmMissing"
	ServiceUnavailable   Name = "ServiceUnavailable"
	StepFailed           Name = "StepFailed"
	UserStepFailed       Name = "UserStepFailed"
	GraphOutdated        Name = "GraphOutdated"
	HandedOver           Name = "HandedOver"
)

// Names lists every name.
var Names = []Name{
	BadInput, RoleNotMapped, VerbNotGranted, ClusterUnreachable, ClusterMisconfigured,
	IAMPermissionMissing, RequestRefused, DrainBlocked, ServiceUnavailable, StepFailed, UserStepFailed, GraphOutdated, HandedOver,
}

// The names under which only a campaign fails. docs/campaigns.md has a row for each.
const (
	CampaignRefused    Name = "CampaignRefused"
	NodeTaken          Name = "NodeTaken"
	DrainFailed        Name = "DrainFailed"
	DocumentFailed     Name = "DocumentFailed"
	NodeNotBack        Name = "NodeNotBack"
	WorkloadsNotLanded Name = "WorkloadsNotLanded"
	RollStopped        Name = "RollStopped"
)

// OfCampaigns lists those.
var OfCampaigns = []Name{CampaignRefused, NodeTaken, DrainFailed, DocumentFailed, NodeNotBack, WorkloadsNotLanded, RollStopped}

// Failure is an error with a name and a way out.
type Failure struct {
	Name Name   `json:"name"`
	What string `json:"what"`
	Fix  string `json:"fix"`
}

// New builds a Failure.
func New(name Name, what, fix string) *Failure {
	return &Failure{Name: name, What: display.Plain(what, 1200), Fix: display.Plain(fix, 800)}
}

func (f *Failure) Error() string { return f.What + ": " + f.Fix }

// Of returns the Failure in err. An error that nobody named is taken for a passing fault.
func Of(err error) *Failure {
	if failure, ok := errors.AsType[*Failure](err); ok {
		return failure
	}
	return New(ServiceUnavailable, err.Error(), "check the health of the cluster and of AWS")
}

const fixFollows = ". Fix: "

// Message is the text with which a step throws the failure.
func (f *Failure) Message() string { return f.What + fixFollows + f.Fix }

// Caught returns the failure behind an error that the state machine caught: the one that a step
// threw, or else StepFailed.
func Caught(name, cause string) *Failure {
	// What happened may quote anything, but the fix is in our own words.
	message := MessageIn(cause)
	if i := strings.LastIndex(message, fixFollows); i >= 0 && slices.Contains(Names, Name(name)) {
		return New(Name(name), message[:i], message[i+len(fixFollows):])
	}
	return New(StepFailed, "a function failed with "+name+": "+cause,
		"read its log with `drainctl logs`, and check the account's Lambda concurrency")
}

// MessageIn unwraps the cause of a function's error, which Lambda writes as JSON. Any other cause stays as it is.
func MessageIn(cause string) string {
	var thrown struct{ ErrorMessage string }
	if json.Unmarshal([]byte(cause), &thrown) != nil || thrown.ErrorMessage == "" {
		return cause
	}
	return thrown.ErrorMessage
}
