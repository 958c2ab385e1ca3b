package campaign

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/refresh"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

// The limits of a campaign. Together they keep its document within the 256 KiB of a state.
const (
	MostNodes    = 2000
	LargestBatch = 100
	// LongestSoak is within what Auto Scaling allows between checkpoints.
	LongestSoak = 24 * time.Hour

	mostGroups     = 100
	mostAlarms     = 20
	longestRequest = 16 << 10 // without its nodes
)

// Then is what becomes of each node.
type Then string

// What a campaign can do.
const (
	Stay      Then = "stay"
	Reboot    Then = "reboot"
	Terminate Then = "terminate"
	// Roll goes by groups, and leaves the order of their nodes to an instance refresh.
	Roll Then = "roll"
)

// Choices lists the values that a user may write.
func (Then) Choices() []string {
	return []string{string(Stay), string(Reboot), string(Terminate), string(Roll)}
}

// PatchDocument is AWS's document for an instance's patch baseline.
const PatchDocument = "AWS-RunPatchBaseline"

// Request is a campaign's input. Each of the keys that choose nodes narrows the others.
type Request struct {
	Cluster  string   `json:"cluster,omitempty"`
	All      bool     `json:"all,omitempty"`
	Nodes    []string `json:"nodes,omitempty"`
	Selector string   `json:"selector,omitempty"`
	Groups   []string `json:"groups,omitempty"`
	Zone     string   `json:"zone,omitempty"`
	Drifted  bool     `json:"drifted,omitempty"`

	Then       Then                `json:"then,omitempty"`
	Run        string              `json:"run,omitempty"`
	Parameters map[string][]string `json:"parameters,omitempty"`
	Decrement  bool                `json:"decrement,omitempty"`
	Force      bool                `json:"force,omitempty"`
	Now        bool                `json:"now,omitempty"`

	To           TemplateVersion  `json:"to,omitempty"`
	Rollback     bool             `json:"rollback,omitempty"`
	SkipMatching bool             `json:"skipMatching,omitempty"`
	CanaryWait   *config.Duration `json:"canaryWait,omitempty"`

	Parallel refresh.Surge   `json:"parallel,omitzero"`
	Soak     config.Duration `json:"soak,omitempty"`
	Alarms   []string        `json:"alarms,omitempty"`
	Comment  string          `json:"comment,omitempty"`
}

// TemplateVersion is a launch template's: a number, $Latest or $Default.
type TemplateVersion string

// UnmarshalJSON takes a number too.
func (v *TemplateVersion) UnmarshalJSON(text []byte) error {
	if string(text) != "null" {
		*v = TemplateVersion(strings.Trim(string(text), `"`))
	}
	return nil
}

var (
	templateVersion = regexp.MustCompile(`^([1-9]\d{0,8}|\$Latest|\$Default)$`)
	documentName    = regexp.MustCompile(`^[\w.:/-]{3,128}$`)
)

// Checked returns the request with its defaults filled in, or the first thing that is wrong with it. That names
// a key as its flag does, without the hyphens.
func (r Request) Checked() (Request, error) {
	if r.Drifted {
		r.Then = cmp.Or(r.Then, Terminate)
	}
	then, err := config.Choose(r.Then, string(cmp.Or(r.Then, Stay)))
	if err != nil {
		return r, fmt.Errorf("then: %w", err)
	}
	r.Then = Then(then)
	if r.Then == Roll {
		r.Parallel = cmp.Or(r.Parallel, refresh.DefaultSurge)
	}
	r.Parallel = cmp.Or(r.Parallel, refresh.Surge{Count: 1})
	if _, err := labels.Parse(r.Selector); err != nil {
		return r, fmt.Errorf("selector: %.300v", err)
	}
	for _, rule := range slices.Concat(r.rulesOfChoice(), r.rulesOfAction(), r.limits()) {
		if rule.broken {
			return r, errors.New(rule.text)
		}
	}
	return r, nil
}

type rule struct {
	broken bool
	text   string
}

func (r Request) rulesOfChoice() []rule {
	byNode := len(r.Nodes) > 0 || r.Selector != "" || r.Zone != "" || r.Drifted
	blank := func(s string) bool { return strings.TrimSpace(s) == "" }
	return []rule{
		{!r.All && !byNode && len(r.Groups) == 0, "no node is chosen: give nodes, selector, groups, zone, drifted or all"},
		{slices.ContainsFunc(slices.Concat(r.Nodes, r.Groups, r.Alarms), blank), "the name of a node, a group or an alarm is empty"},
		{r.Selector != "" && blank(r.Selector), "selector is empty"},
		{r.Then == Roll && byNode, "a roll takes whole groups: give groups, or all"},
		{r.Then == Roll && len(slices.Compact(slices.Sorted(slices.Values(r.Groups)))) < len(r.Groups), "a group is named twice"},
		{r.All && !r.RoomComesBack(), "all would leave the pods nowhere to go: choose some nodes, or reboot or replace them"},
	}
}

func (r Request) rulesOfAction() []rule {
	return []rule{
		{r.Run != "" && r.Then != Reboot, "run goes only with then reboot"},
		{r.Run != "" && !documentName.MatchString(r.Run), "run is not the name or ARN of an SSM document"},
		{len(r.Parameters) > 0 && r.Run == "", "a parameter is for the document of run, and there is none"},
		{r.Decrement && r.Then != Terminate, "decrement goes only with then terminate"},
		{(r.Force || r.Now) && r.Then == Roll, "force and now are for drains by hand, and a roll has none"},
		{(r.To != "" || r.SkipMatching || r.CanaryWait != nil) && r.Then != Roll, "to, skipMatching and canaryWait go only with then roll"},
		{r.To != "" && !templateVersion.MatchString(string(r.To)), "to is not a launch template's version: a number, $Latest or $Default"},
		{r.Rollback && r.To == "", "rollback needs to, since only then is there an old version to return to"},
	}
}

func (r Request) limits() []rule {
	rest, outside := r, func(d config.Duration) bool { return d < 0 || d.Std() > LongestSoak }
	rest.Nodes = nil
	text, _ := json.Marshal(rest) // It is made of text and numbers.
	return []rule{
		{len(r.Nodes) > MostNodes, fmt.Sprintf("a campaign takes %d nodes at most", MostNodes)},
		{len(r.Groups) > mostGroups, fmt.Sprintf("a campaign takes %d groups at most", mostGroups)},
		{len(r.Alarms) > mostAlarms, fmt.Sprintf("a campaign takes %d alarms at most: join them in a composite alarm", mostAlarms)},
		{r.Then != Roll && r.Parallel.Count > LargestBatch, fmt.Sprintf("parallel is %d at most", LargestBatch)},
		{outside(r.Soak) || r.CanaryWait != nil && outside(*r.CanaryWait), "a soak and a canary's wait are from 0s to 24h"},
		{len(text) > longestRequest, fmt.Sprintf("but for its nodes, the input is %d KiB at most", longestRequest>>10)},
	}
}

// ByNameAlone reports whether nothing but their names chooses the nodes. It holds after Begin too.
func (r Request) ByNameAlone() bool {
	return !r.All && r.Selector == "" && r.Zone == "" && !r.Drifted && len(r.Groups) == 0
}

// SparesDrainedNodes reports whether a node that a person has drained is passed by.
func (r Request) SparesDrainedNodes() bool { return r.Then == Reboot && !r.ByNameAlone() }

// RoomComesBack reports whether the cluster has as many nodes after each batch as before.
func (r Request) RoomComesBack() bool { return r.Then != Stay && !r.Decrement }

// Refusal returns why a stack with these settings cannot carry the request out, or nil.
func (r Request) Refusal(settings config.Settings) error {
	if settings.Observes() {
		return Refuse("the stack is in observe mode, and changes nothing", "remove `mode` from the settings, and deploy")
	}
	var lacking, wanted []string
	for _, right := range []config.Right{config.MayReboot, config.MayRun, config.MayTerminate} {
		needed := map[config.Right]bool{
			config.MayReboot: r.Then == Reboot, config.MayRun: r.Run != "", config.MayTerminate: r.Then == Terminate || r.Then == Roll,
		}[right]
		if needed && !settings.Campaigns.Allows(right) {
			lacking = append(lacking, string(right))
		}
		if needed || settings.Campaigns.Allows(right) {
			wanted = append(wanted, string(right))
		}
	}
	if len(lacking) == 0 {
		return nil
	}
	return Refuse("campaigns.allow does not list "+strings.Join(lacking, " or ")+", so the stack has no such right",
		"set `campaigns: {allow: ["+strings.Join(wanted, ", ")+"]}` in drainer.yaml, and deploy")
}

// Refuse returns the failure of a campaign that cannot be carried out as things stand.
func Refuse(what, fix string) error { return failure.New(failure.CampaignRefused, what, fix) }

// Drain returns the request for one node's drain. Karpenter brings room for a pod that needs it, without waiting for us.
func (r Request) Drain(karpenters bool) trigger.Request {
	drain := trigger.Request{Trigger: trigger.Manual, Detail: trigger.ThenStay, Force: r.Force, Now: r.Now}
	switch {
	case r.Then == Reboot:
		drain.Detail = trigger.ThenReboot
	case r.Then == Terminate && (r.Decrement || karpenters):
		drain.Detail = trigger.ThenRemove
	case r.Then == Terminate:
		drain.Detail = trigger.ThenReplace
	}
	return drain
}

// DocumentParameters returns those to send. Left to itself, the patch document would only scan, or else reboot too.
func (r Request) DocumentParameters() map[string][]string {
	parameters := map[string][]string{}
	if r.Run == PatchDocument {
		parameters["Operation"], parameters["RebootOption"] = []string{"Install"}, []string{"NoReboot"}
	}
	for name, values := range r.Parameters {
		parameters[name] = values
	}
	return parameters
}

// DocumentMayReboot reports whether the machine may have only just booted when the document ends.
func (r Request) DocumentMayReboot() bool {
	return r.Run != "" && !slices.Contains(r.DocumentParameters()["RebootOption"], "NoReboot")
}

// Verb says what the campaign has done to a node when it is through with it.
func (r Request) Verb() string {
	switch {
	case r.Then == Stay:
		return "drained"
	case r.Then == Reboot:
		return "rebooted"
	case r.Decrement:
		return "removed"
	default:
		return "replaced"
	}
}

// SameWork reports whether another request is this one given again. The instances that drainctl has added for a selector do not count.
func (r Request) SameWork(other Request) bool {
	if len(other.Nodes) == 0 && !slices.ContainsFunc(r.Nodes, func(name string) bool { return !trigger.IsInstanceID(name) }) {
		r.Nodes = nil
	}
	essence := func(r Request) string {
		r.Comment = ""
		if r.All {
			r.Groups = nil
		}
		text, _ := json.Marshal(r) // It is made of text and numbers.
		return string(text)
	}
	return essence(r) == essence(other)
}
