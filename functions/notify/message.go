package notify

import (
	"cmp"
	"encoding/json"
	"strings"
	"time"
	"unicode"

	"github.com/nodedrainer/node-drainer/internal/campaign"
	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/display"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/refresh"
)

// input is a Task's parameters, Step Functions' status-change event, or the refresh function's call.
type input struct {
	Drain        *drain.Document
	ExecutionARN string
	Refresh      *refresh.Notice
	Campaign     *campaign.Document
	Detail       struct{ StateMachineARN, ExecutionARN, Name, Status, Error, Cause string }
	// Last is the document with which the execution in Detail ended, if that could be read.
	Last *drain.Document `json:"-"`
}

type message struct{ subject, text, link string }

func compose(deployment config.Deployment, in input, now time.Time) message {
	if in.ofCampaign(deployment) {
		return campaignMessage(deployment, in)
	}
	if n := in.Refresh; n != nil {
		lines := []string{
			"The instance refresh of group " + n.Group + " was cancelled, because " + n.Why +
				". Any instance that is already terminating will still go.",
			"What to do: " + n.Remedy + ".", "Then, " + refresh.HowToGoOn(n.Group) + ".",
		}
		return message{subject: display.Plain("roll stopped: group "+n.Group, 400), text: plainLines(lines), link: deployment.GroupLink(n.Group)}
	}
	if d := in.Drain; d != nil {
		notice, lines := d.Notice, append([]string{d.Summary}, d.Pods.Blockers...)
		if d.Receipt != nil {
			notice, lines = cmp.Or(d.Receipt.Notice(), ended), append(lines, damageIn(d.Receipt)...)
		}
		if d.Request.Trigger != "" {
			lines = append(lines, causeLine(d))
		}
		return message{subject: subjectOf(notice, d, ""), text: plainLines(lines), link: deployment.ExecutionLink(in.ExecutionARN)}
	}
	cause := cmp.Or(failure.MessageIn(in.Detail.Cause), "No cause was given.")
	text, last := display.Plain(strings.TrimPrefix(in.Detail.Error+": "+cause, ": "), 2500), cmp.Or(in.Last, &drain.Document{})
	// The cause of a failure says how long there is. That of a stop is the words of whoever stopped the drain.
	switch stopped := in.Detail.Status == cloud.Aborted; {
	case stopped && last.Hook.Held:
		text += "\n" + last.AfterStop(deployment.Under(last.Policy).Drain.HoldFor.Std(), now)
	case stopped && last.Deadline.After(now):
		text += "\nThe instance goes regardless at " + display.Stamp(last.Deadline) + "."
	}
	// A drain that fails sends no other message, and may have done harm before.
	if damage := damageIn(last.SoFar(now)); len(damage) > 0 {
		text += "\n" + plainLines(damage)
	}
	if last.Request.Trigger != "" {
		text += "\n" + display.Plain(causeLine(last), 1000)
	}
	return message{
		subject: subjectOf(strings.ToLower(strings.ReplaceAll(in.Detail.Status, "_", " ")), last, in.Detail.Name),
		text:    text + "\nExecution: " + display.Plain(in.Detail.Name, 80), link: deployment.ExecutionLink(in.Detail.ExecutionARN),
	}
}

func causeLine(d *drain.Document) string { return "The drain began because of " + d.Why() + "." }

func damageIn(receipt *drain.Receipt) (lines []string) {
	for _, line := range receipt.Damage() {
		lines = append(lines, strings.Join(line, ": "))
	}
	return lines
}

// subjectOf names as much of the node and its cluster as the drain had found.
func subjectOf(what string, d *drain.Document, execution string) string {
	subject := cmp.Or(d.Instance.ID, execution)
	if node := cmp.Or(d.Node.Name, d.Request.Node); node != "" {
		subject = "node " + node
	}
	if d.Cluster != "" {
		subject += " of cluster " + d.Cluster
	}
	return display.Plain("drain "+what+": "+subject, 400)
}

func plainLines(lines []string) string {
	for i := range lines {
		lines[i] = display.Plain(lines[i], 1000)
	}
	return strings.Join(lines, "\n")
}

// emailSubject keeps to what SNS accepts: under 100 characters of ASCII.
func (m message) emailSubject() string {
	subject := strings.Map(func(r rune) rune {
		if r > unicode.MaxASCII {
			return '?'
		}
		return r
	}, m.subject)
	// The domain of a long node's name says less than the cluster after it.
	if start, cluster, named := strings.Cut(subject, " of cluster "); len(subject) > 99 && named {
		start, _, _ = strings.Cut(start, ".")
		subject = start + " of cluster " + cluster
	}
	return subject[:min(len(subject), 99)]
}

// slack turns formatting off and escapes what would still make a mention or a link.
func (m message) slack() []byte {
	escape := strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", "@", "@\u200b").Replace
	body, _ := json.Marshal(map[string]any{"text": escape(m.subject+"\n"+m.text) + "\n" + m.link, "mrkdwn": false, "unfurl_links": false})
	return body
}
