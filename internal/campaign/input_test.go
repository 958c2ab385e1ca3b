package campaign_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/nodedrainer/node-drainer/internal/campaign"
	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/failure"
)

func execution(name string) campaign.Execution {
	return campaign.Execution{Name: name, StartTime: "then", Successor: func(name string) string { return name + "+" }}
}

func open(input string) *campaign.Document { return campaign.Open([]byte(input), execution("first")) }

func text(t *testing.T, value any) []byte {
	t.Helper()
	written, err := json.Marshal(value)
	if err != nil {
		t.Fatal(err)
	}
	return written
}

func TestInputAsUsersWriteIt(t *testing.T) {
	for input, want := range map[string]string{
		`{"zone": "a"}`:     `{"zone":"a","then":"stay","parallel":"1"}`,
		`{"drifted": true}`: `{"drifted":true,"then":"terminate","parallel":"1"}`,
		`{"All": true, "then": "Reboot", "parallel": 3, "soak": "90s"}`: `{"all":true,"then":"reboot","parallel":"3","soak":"1m30s"}`,
		`{"groups": ["a"], "then": "roll", "to": 7, "comment": null}`:   `{"groups":["a"],"then":"roll","to":"7","parallel":"10%"}`,
		`{"groups": ["a"], "then": "roll", "to": null}`:                 `{"groups":["a"],"then":"roll","parallel":"10%"}`,
	} {
		if d := open(input); d.Failure != nil || string(text(t, d.Request)) != want {
			t.Errorf("%s gives %s, %v", input, text(t, d.Request), d.Failure)
		}
	}
}

func TestBadInputNamesItsCause(t *testing.T) {
	many := `"n"` + strings.Repeat(`, "n"`, campaign.MostNodes)
	for input, want := range map[string]string{
		`"all"`:                                                 "not a JSON object",
		`null`:                                                  "no node is chosen",
		`{"all": false}`:                                        "no node is chosen",
		`{"node": "a"}`:                                         `unknown key "node"`,
		`{"nodes": "a"}`:                                        "nodes must be a list",
		`{"all": "true"}`:                                       "true or false",
		`{"groups": ["a"], "zone": " "}`:                        "zone is empty",
		`{"groups": [ ], "zone": "a"}`:                          "groups is empty",
		`{"groups": [""]}`:                                      "is empty",
		`{"zone": "a", "Zone": "b"}`:                            "twice",
		`{"selector": "a=b=c"}`:                                 "selector:",
		`{"all": true}`:                                         "nowhere to go",
		`{"zone": "a", "then": "restart"}`:                      "reboot",
		`{"zone": "a", "then": "roll"}`:                         "whole groups",
		`{"zone": "a", "run": "Patch"}`:                         "only with then reboot",
		`{"zone": "a", "decrement": true}`:                      "only with then terminate",
		`{"zone": "a", "to": "2"}`:                              "only with then roll",
		`{"zone": "a", "parallel": 0}`:                          "parallel: write a number",
		`{"zone": "a", "parallel": 101}`:                        "100 at most",
		`{"zone": "a", "soak": "25h"}`:                          "from 0s to 24h",
		`{"zone": "a", "soak": 5}`:                              "soak",
		`{"nodes": [` + many + `]}`:                             "2000 nodes at most",
		`{"request": {"all": true}}`:                            "another execution's document",
		`{"zone": "a", "parameters": {"a": "b"}}`:               "must be a list",
		`{"all": true, "then": "terminate", "decrement": true}`: "nowhere to go",
		`{"all": true, "then": "roll", "rollback": true}`:       "rollback needs to",
		`{"all": true, "then": "roll", "to": "latest"}`:         "$Latest",
		`{"groups": ["a", "a"], "then": "roll"}`:                "named twice",
		`{"zone": "a", "comment": "` + strings.Repeat("x", 17<<10) + `"}`: "16 KiB at most",
	} {
		if got := open(input).Failure; got == nil || got.Name != failure.BadInput || !strings.Contains(got.What, want) {
			t.Errorf("%.80s: got %v, want %q", input, got, want)
		}
	}
}

func TestADocumentOpensOnlyInItsExecutionAndInThatOnesSuccessor(t *testing.T) {
	d := open(`{"zone": "a"}`)
	d.Begin("prod", []string{"i-1"}, nil)
	own, successor := text(t, d), text(t, d.Successor("first"))
	for _, c := range []struct {
		input []byte
		in    string
		opens bool
	}{{own, "first", true}, {own, "pasted", false}, {successor, "first+", true}, {successor, "pasted", false}} {
		if got := campaign.Open(c.input, execution(c.in)); (got.Failure == nil) != c.opens || (len(got.Left) == 1) != c.opens {
			t.Errorf("in %s, %s gives %+v", c.in, c.input, got)
		}
	}
}

func TestARefusalSaysHowToGiveTheRight(t *testing.T) {
	for _, c := range []struct{ input, allow, want string }{
		{`{"zone": "a"}`, "", ""},
		{`{"zone": "a", "then": "reboot"}`, "terminate", "allow: [reboot, terminate]"},
		{`{"zone": "a", "then": "reboot", "run": "Patch"}`, "reboot", "does not list run"},
		{`{"zone": "a", "then": "reboot", "run": "Patch"}`, "reboot run", ""},
		{`{"all": true, "then": "roll"}`, "reboot", "does not list terminate"},
		{`{"drifted": true}`, "", "allow: [terminate]"},
	} {
		settings := config.Defaults()
		for right := range strings.FieldsSeq(c.allow) {
			settings.Campaigns.Allow = append(settings.Campaigns.Allow, config.Right(right))
		}
		if err := open(c.input).Request.Refusal(settings); (err == nil) != (c.want == "") || !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func TestWhichCommandAttachesToARunningCampaign(t *testing.T) {
	const chosen, named = `{"zone": "a", "nodes": ["i-0123456789abcdef0"], "comment": "mine"}`, `{"zone": "a", "nodes": ["one"]}`
	for _, c := range []struct {
		running, given string
		want           bool
	}{
		{chosen, `{"zone": "a"}`, true},
		{chosen, `{"zone": "b"}`, false},
		{chosen, `{"zone": "a", "then": "reboot"}`, false},
		{named, named, true},
		{named, `{"zone": "a"}`, false},
		{named, `{"zone": "a", "nodes": ["two"]}`, false},
	} {
		if got := open(c.running).Request.SameWork(open(c.given).Request); got != c.want {
			t.Errorf("%+v: got %t", c, got)
		}
	}
}
