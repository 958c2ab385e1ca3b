package main

import (
	"cmp"
	"encoding/json"
	"strings"
	"unicode"

	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/display"
	"github.com/nodedrainer/node-drainer/internal/drain"
)

// input is either a Task's parameters or Step Functions' status-change event.
type input struct {
	Drain        *drain.Document
	ExecutionARN string
	Detail       struct{ ExecutionARN, Name, Status, Error, Cause string }
}

type message struct{ subject, text, link string }

func compose(deployment config.Deployment, in input) message {
	if d := in.Drain; d != nil {
		lines := append([]string{d.Summary}, d.Pods.Blockers...)
		for i := range lines {
			lines[i] = display.Plain(lines[i], 1000)
		}
		return message{
			subject: display.Plain("drain "+d.Notice+": node "+d.Node.Name+" of cluster "+d.Cluster, 400),
			text:    strings.Join(lines, "\n"), link: deployment.ExecutionLink(in.ExecutionARN),
		}
	}
	var thrown struct{ ErrorMessage string }
	_ = json.Unmarshal([]byte(in.Detail.Cause), &thrown) // a cause that is not Lambda's is shown as it is
	cause := cmp.Or(thrown.ErrorMessage, in.Detail.Cause, "No cause was given.")
	return message{
		subject: display.Plain("drain "+strings.ToLower(in.Detail.Status)+": "+in.Detail.Name, 400),
		text:    display.Plain(strings.TrimPrefix(in.Detail.Error+": "+cause, ": "), 2500), link: deployment.ExecutionLink(in.Detail.ExecutionARN),
	}
}

// emailSubject keeps to what SNS accepts: under 100 characters of ASCII.
func (m message) emailSubject() string {
	subject := strings.Map(func(r rune) rune {
		if r > unicode.MaxASCII {
			return '?'
		}
		return r
	}, m.subject)
	return subject[:min(len(subject), 99)]
}

// slack turns formatting off and escapes what would still make a mention or a link.
func (m message) slack() []byte {
	escape := strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", "@", "@\u200b").Replace
	body, _ := json.Marshal(map[string]any{"text": escape(m.subject+"\n"+m.text) + "\n" + m.link, "mrkdwn": false, "unfurl_links": false})
	return body
}
