package cloudformation

import (
	"strings"
	"testing"
)

// evaluate returns the value of an expression in a small template.
func evaluate(expression, moreResources string) (string, error) {
	t, err := Parse([]byte(`{
		"Parameters": {"Zones": {"Type": "CommaDelimitedList", "Default": "a, b"}, "Size": {"Type": "Number", "Default": 3}},
		"Mappings": {"Regions": {"us-east-1": {"Name": "Virginia"}}},
		"Conditions": {
			"Big": {"Fn::Equals": [{"Ref": "Size"}, 9]},
			"Small": {"Fn::And": [{"Fn::Not": [{"Condition": "Big"}]}, {"Fn::Or": [{"Condition": "Big"}, {"Fn::Equals": ["", ""]}]}]}
		},
		"Resources": {` + moreResources + `
			"Queue": {"Type": "AWS::SQS::Queue", "Properties": {"QueueName": {"Ref": "AWS::StackName"}}},
			"Absent": {"Type": "AWS::SQS::Queue", "Condition": "Big"},
			"Machine": {"Type": "AWS::StepFunctions::StateMachine", "Properties": {"StateMachineName": "m", "DefinitionString": ` + expression + `}}
		}}`))
	if err != nil {
		return "", err
	}
	definitions, err := t.Definitions("s", nil)
	return definitions["m"], err
}

func TestIntrinsics(t *testing.T) {
	for expression, want := range map[string]string{
		`{"Fn::GetAtt": ["Queue", "Arn"]}`:      "arn:aws:sqs:us-east-1:111122223333:s",
		`{"Fn::Join": ["+", {"Ref": "Zones"}]}`: "a+b",
		`{"Fn::Join": ["+", ["a", {"Fn::If": ["Big", {"Ref": "Absent"}, {"Ref": "AWS::NoValue"}]}]]}`: "a",
		`{"Fn::If": ["Small", "yes", "no"]}`:                                                          "yes",
		`{"Fn::Select": [1, {"Fn::Split": [":", "a:b"]}]}`:                                            "b",
		`{"Fn::Sub": ["${Size} ${Queue.QueueName} ${v} ${!kept}", {"v": {"Ref": "AWS::Partition"}}]}`: "3 s aws ${kept}",
		`{"Fn::FindInMap": ["Regions", {"Ref": "AWS::Region"}, "Name"]}`:                              "Virginia",
	} {
		if got, err := evaluate(expression, ""); err != nil || got != want {
			t.Errorf("%s = %q, %v; want %q", expression, got, err, want)
		}
	}
}

func TestBadTemplatesAreRefused(t *testing.T) {
	for _, c := range []struct{ expression, resources, want string }{
		{`{"Ref": "Absent"}`, "", "unresolved"},
		{`{"Fn::GetAtt": "Queue.Colour"}`, "", "no attribute Colour"},
		{`{"Fn::Cidr": []}`, "", "cannot evaluate"},
		{`{"Ref": "Loop"}`, `"Loop": {"Type": "AWS::SNS::Topic", "DependsOn": "Machine"},`, "circular"},
		{`""`, `"Bucket": {"Type": "AWS::S3::Bucket"},`, "does not know"},
		{`""`, `"Role": {"Type": "AWS::IAM::Role", "Properties": {"RoleName": "` + strings.Repeat("x", 65) + `"}},`, "longer than 64"},
	} {
		if _, err := evaluate(c.expression, c.resources); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}
