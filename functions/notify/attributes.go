package notify

import (
	"cmp"
	"encoding/json"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sns/types"

	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/display"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/drainevent"
)

// SNS's filters read a value as a JSON string, and drop the message if it is none.
var asJSONText = strings.NewReplacer(`"`, "_", `\`, "_")

// attributesOf returns what a subscription can filter a message on. There are never more than ten, since a queue with raw
// delivery would get no message that has more.
func attributesOf(deployment config.Deployment, in input, now time.Time) map[string]types.MessageAttributeValue {
	d := cmp.Or(in.Drain, in.Last, &drain.Document{})
	texts := map[string]string{
		"event": in.event(), "stack": deployment.Name, "cluster": d.Cluster, "group": cmp.Or(d.Instance.Group, d.Request.Group),
		"node": cmp.Or(d.Node.Name, d.Request.Node), "instanceId": cmp.Or(d.Instance.ID, d.Request.InstanceID),
		"trigger": string(d.Request.Trigger), "error": in.Detail.Error,
	}
	switch {
	case in.Campaign != nil:
		texts["event"], texts["cluster"] = "campaign-"+ended, in.Campaign.Cluster
	case in.ofCampaign(deployment):
		texts["event"] = "campaign-" + in.event()
	case in.Refresh != nil:
		texts["group"] = in.Refresh.Group
	case in.event() == ended:
		texts["outcome"] = string(d.Outcome)
	}
	attributes := map[string]types.MessageAttributeValue{}
	for name, text := range texts {
		// SNS refuses the whole message for one value that is empty.
		if text := strings.TrimSpace(asJSONText.Replace(display.Plain(text, 256))); text != "" {
			attributes[name] = types.MessageAttributeValue{DataType: new("String"), StringValue: &text}
		}
	}
	if harms := drainevent.TallyOf(d, now).Harms(); len(harms) > 0 {
		list, _ := json.Marshal(harms) // Strings always marshal.
		attributes["harm"] = types.MessageAttributeValue{DataType: new("String.Array"), StringValue: new(string(list))}
	}
	return attributes
}

// The two kinds of message that are events on EventBridge as well.
const (
	blocked = "blocked"
	ended   = "ended"
)

// event names the kind of message. The message of a drain that has done harm is also that of its end.
func (in input) event() string {
	switch {
	case in.Refresh != nil:
		return "roll-stopped"
	case in.Drain != nil && in.Drain.Receipt != nil:
		return ended
	case in.Drain != nil:
		return strings.ReplaceAll(in.Drain.Notice, " ", "-")
	case in.Detail.Status == "TIMED_OUT":
		return "failed"
	default:
		return strings.ToLower(in.Detail.Status)
	}
}
