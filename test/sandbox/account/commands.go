package account

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nodedrainer/node-drainer/test/sandbox/account/wire"
)

// Document scripts an SSM document.
type Document struct {
	Name string
	// Takes is how long it runs. The default is the account's TransitionTime.
	Takes time.Duration
	// Fails says that it ends with an error, and Reboots that it has the agent reboot the machine half way.
	Fails, Reboots bool
}

// Command is one run of a document on one instance.
type Command struct {
	ID, InstanceID, Document, Comment, Status string
	Parameters                                map[string][]string
	Sent, Ended                               time.Time
}

// The documents that every account has. The first reboots, as it does after an update, unless it is told not to.
const (
	PatchDocument = "AWS-RunPatchBaseline"
	shellDocument = "AWS-RunShellScript"
)

var systemsManagerOperations = func() map[string]operation {
	operations := maps.Clone(parameterOperations)
	operations["SendCommand"] = operation{documentAndInstances, (*Account).sendCommand}
	operations["ListCommandInvocations"] = operation{wildcard, (*Account).listCommandInvocations}
	return operations
}()

// PutDocument makes or changes a document.
func (a *Account) PutDocument(document Document) {
	defer a.lock()()
	a.documents[document.Name] = document
}

// Commands returns those that an instance was sent, oldest first.
func (a *Account) Commands(instanceID string) []Command {
	defer a.lock()()
	return convert(keep(a.commands, func(c *Command) bool { return c.InstanceID == instanceID }), func(c *Command) Command { return *c })
}

func documentAndInstances(a *Account, p wire.Params) []resource {
	document := arn("ssm", "document/"+p["DocumentName"])
	if strings.HasPrefix(p["DocumentName"], "AWS-") {
		document = strings.Replace(document, ID, "", 1)
	}
	return append(instancesIn("InstanceIds")(a, p), resource{arn: document})
}

func (a *Account) sendCommand(req *request) (wire.Object, error) {
	p := req.params
	document, known := a.documents[p["DocumentName"]]
	parameters := map[string][]string{}
	for key := range p {
		if parts := strings.Split(key, "."); parts[0] == "Parameters" && len(parts) == 3 {
			parameters[parts[1]] = p.List("Parameters." + parts[1])
		}
	}
	switch {
	case !known:
		return nil, badRequest("InvalidDocument", "The document %s does not exist.", p["DocumentName"])
	case document.Name == shellDocument && len(parameters["commands"]) == 0:
		return nil, badRequest("InvalidParameters", "")
	case len(p["Comment"]) > 100:
		return nil, badRequest("ValidationException", "Comment must have at most 100 characters.")
	case document.Name == PatchDocument:
		document.Reboots = slices.Contains(parameters["Operation"], "Install") && !slices.Contains(parameters["RebootOption"], "NoReboot")
	}
	id := newUUID()
	for _, instanceID := range p.List("InstanceIds") {
		i := a.instances[instanceID]
		if i == nil || i.State != Running {
			return nil, badRequest("InvalidInstanceId", "Instances [[%s]] not in a valid state for account %s", instanceID, ID)
		}
		command := &Command{
			ID: id, InstanceID: instanceID, Document: document.Name, Comment: p["Comment"], Status: "InProgress", Parameters: parameters, Sent: time.Now(),
		}
		a.commands = append(a.commands, command)
		a.runDocument(i, document, command)
	}
	return wire.Object{"Command": wire.Object{"CommandId": id, "DocumentName": document.Name, "Status": "Pending"}}, nil
}

func (a *Account) runDocument(i *instance, document Document, command *Command) {
	var end func()
	end = func() {
		switch {
		case i.State == Running && i.Rebooting:
			a.after(refreshTick, end)
			return
		case i.State != Running || document.Fails:
			command.Status = "Failed"
		default:
			command.Status = "Success"
		}
		command.Ended = time.Now()
	}
	takes := max(document.Takes, a.options.TransitionTime)
	if document.Reboots {
		a.after(takes/2, func() { a.reboot(i) })
	}
	a.after(takes, end)
}

func (a *Account) listCommandInvocations(req *request) (wire.Object, error) {
	p := req.params
	var after time.Time
	for _, filter := range p.Structs("Filters") {
		var err error
		if after, err = time.Parse(time.RFC3339, filter["value"]); err != nil || filter["key"] != "InvokedAfter" {
			return nil, badRequest("InvalidFilterKey", "The sandbox knows only InvokedAfter, with a time.")
		}
	}
	found := keep(a.commands, func(c *Command) bool {
		return (p["InstanceId"] == "" || c.InstanceID == p["InstanceId"]) && (p["CommandId"] == "" || c.ID == p["CommandId"]) && c.Sent.After(after)
	})
	key := func(c *Command) string { return c.Sent.UTC().Format("2006-01-02T15:04:05.000000000") + c.InstanceID }
	found, next, err := page(a, found, key, p, paging{"NextToken", "MaxResults", 50, 50, "ValidationException"})
	return wire.Object{"NextToken": next, "CommandInvocations": convert(found, func(c *Command) wire.Object {
		return wire.Object{
			"CommandId": c.ID, "InstanceId": c.InstanceID, "DocumentName": c.Document, "Comment": c.Comment,
			"Status": c.Status, "StatusDetails": c.Status, "RequestedDateTime": c.Sent,
		}
	})}, err
}
