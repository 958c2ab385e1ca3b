package terraform

import (
	"cmp"
	"encoding/json"
	"fmt"
	"html"
	"net/http"
	"strings"
	"sync"
	"testing"
)

// endpoint answers the provider's calls for one stack, and for log groups. Any other call fails the test.
type endpoint struct {
	t  *testing.T
	mu sync.Mutex
	// writes lists the calls that changed something, and parameters what each creation or update of the stack gave it.
	writes     []string
	parameters []map[string]string
	status     string
	logClasses map[string]string
}

func (e *endpoint) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	e.mu.Lock()
	defer e.mu.Unlock()
	var answer string
	var known bool
	if action, isLogs := strings.CutPrefix(r.Header.Get("X-Amz-Target"), "Logs_20140328."); isLogs {
		answer, known = e.logs(w, r, action)
	} else {
		answer, known = e.cloudFormation(r, r.FormValue("Action"))
	}
	if !known {
		e.t.Errorf("the provider called %s %s %s%s", r.Method, r.URL, r.Header.Get("X-Amz-Target"), r.FormValue("Action"))
		w.WriteHeader(http.StatusBadRequest)
	}
	_, _ = fmt.Fprint(w, answer) // The provider reports an answer that it did not get.
}

func (e *endpoint) logs(w http.ResponseWriter, r *http.Request, action string) (answer string, known bool) {
	var in struct{ LogGroupName, LogGroupNamePrefix, LogGroupClass string }
	if err := json.NewDecoder(r.Body).Decode(&in); err != nil {
		return "", false
	}
	name := cmp.Or(in.LogGroupName, in.LogGroupNamePrefix)
	class, exists := e.logClasses[name]
	switch {
	case action == "CreateLogGroup" && exists:
		w.WriteHeader(http.StatusBadRequest)
		return `{"__type": "ResourceAlreadyExistsException", "message": "the log group exists"}`, true
	case action == "CreateLogGroup":
		e.logClasses[name], e.writes = cmp.Or(in.LogGroupClass, "STANDARD"), append(e.writes, "create "+name)
	case action == "DeleteLogGroup":
		delete(e.logClasses, name)
		e.writes = append(e.writes, "delete "+name)
	case action == "DescribeLogGroups" && exists:
		const group = `{"logGroups": [{"logGroupName": "%s", "logGroupClass": "%s", "arn": "arn:aws:logs:us-east-1:111122223333:log-group:%[1]s:*"}]}`
		return fmt.Sprintf(group, name, class), true
	case action != "DescribeLogGroups" && action != "ListTagsForResource":
		return "", false
	}
	return "{}", true
}

func (e *endpoint) cloudFormation(r *http.Request, action string) (answer string, known bool) {
	result := "<StackId>arn:aws:cloudformation:us-east-1:111122223333:stack/node-drainer/1</StackId>"
	switch action {
	case "CreateStack", "UpdateStack", "DeleteStack":
		verb := strings.TrimSuffix(action, "Stack")
		e.status, e.writes = strings.ToUpper(verb)+"_COMPLETE", append(e.writes, strings.ToLower(verb)+" stack")
		if action != "DeleteStack" {
			e.parameters = append(e.parameters, parametersOf(r))
		}
	case "DescribeStacks":
		result = "<Stacks><member>" + result + e.describeStack() + "</member></Stacks>"
	case "GetTemplate":
		result = "<TemplateBody>{}</TemplateBody>"
	default:
		return "", false
	}
	return fmt.Sprintf("<%sResponse><%[1]sResult>%s</%[1]sResult></%[1]sResponse>", action, result), true
}

func parametersOf(r *http.Request) map[string]string {
	parameters := map[string]string{}
	for field := range r.Form {
		if member, isKey := strings.CutSuffix(field, ".ParameterKey"); isKey {
			parameters[r.FormValue(field)] = r.FormValue(member + ".ParameterValue")
		}
	}
	return parameters
}

// describeStack lists the parameters that were left at their defaults too, as CloudFormation does.
func (e *endpoint) describeStack() string {
	given := e.parameters[len(e.parameters)-1]
	text := "<StackName>node-drainer</StackName><StackStatus>" + e.status + "</StackStatus><DisableRollback>false</DisableRollback>" +
		"<Capabilities><member>CAPABILITY_IAM</member></Capabilities><Parameters>"
	for _, key := range strings.Fields("CodeBucket CodePrefix Settings ExistingRoleArn RolePath Subnets SecurityGroup PermissionsBoundary Name") {
		text += "<member><ParameterKey>" + key + "</ParameterKey><ParameterValue>" + html.EscapeString(given[key]) + "</ParameterValue></member>"
	}
	text += "</Parameters><Outputs>"
	for _, key := range strings.Fields("StateMachineArn CampaignStateMachineArn ConsoleLink TopicArn DeadLetterQueueUrl HookedGroups AwsAuthEntry Warnings Version") {
		text += "<member><OutputKey>" + key + "</OutputKey><OutputValue>any</OutputValue></member>"
	}
	return text + "</Outputs>"
}
