package campaign

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nodedrainer/node-drainer/internal/failure"
)

const inputHelp = `start a new execution with an input such as {"groups": ["workers"], "then": "reboot"}`

// Execution names the one that a step runs in.
type Execution struct {
	Name, StartTime string
	// Successor returns the name of the one execution that may continue another.
	Successor func(name string) string
}

// With the start time in it, no input can guess it.
func (e Execution) String() string { return e.Name + " " + e.StartTime }

// Open returns the document that a state's input is, or starts. Bad input gives a document that has already failed.
func Open(raw []byte, in Execution) *Document {
	d, err := open(raw, in)
	if err != nil {
		d = &Document{Version: Version, Name: in.Name, Failure: failure.New(failure.BadInput, err.Error(), inputHelp)}
	}
	d.Execution = in.String()
	return d
}

func open(raw []byte, in Execution) (*Document, error) {
	var fields map[string]json.RawMessage
	if json.Unmarshal(raw, &fields) != nil {
		return nil, errors.New("the input is not a JSON object")
	}
	d := &Document{Version: Version, Name: in.Name}
	if fields["request"] == nil {
		// A Catch adds this to the input of a first step that could not run.
		if json.Unmarshal(fields["error"], &d.Caught) == nil {
			delete(fields, "error")
		}
		var err error
		d.Request, err = requestIn(fields)
		return d, err
	}
	if err := json.Unmarshal(raw, d); err != nil {
		return nil, fmt.Errorf("the campaign's document cannot be read: %w", err)
	}
	switch own := d.Execution == in.String() || d.Execution == "" && d.Continues != "" && in.Successor(d.Continues) == in.Name; {
	case !own:
		// Its list of the nodes that are left is out of date.
		return nil, errors.New("the input is another execution's document")
	case d.Version > Version:
		return nil, fmt.Errorf("the campaign's document has version %d, and this release reads 1 to %d", d.Version, Version)
	}
	return d, nil
}

// Read returns the request with which a campaign was started.
func Read(input []byte) (Request, error) {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(input, &fields); err != nil {
		return Request{}, err
	}
	// That is how a successor is started.
	if fields["request"] != nil {
		return Read(fields["request"])
	}
	return requestIn(fields)
}

// requestIn reads one key at a time, so that each mistake is told with its key.
func requestIn(fields map[string]json.RawMessage) (request Request, err error) {
	seen := map[string]bool{}
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		name, value := strings.ToLower(key), string(bytes.Join(bytes.Fields(fields[key]), nil))
		// A template's variable that was not set must not widen a campaign unseen.
		if chooses := []string{"nodes", "selector", "groups", "zone"}; slices.Contains(chooses, name) &&
			slices.Contains([]string{`""`, "[]", "null"}, value) {
			return request, fmt.Errorf("%s is empty", key)
		}
		if seen[name] {
			return request, fmt.Errorf("the input has the key %s twice, in different letter case", key)
		}
		seen[name] = true
		one, _ := json.Marshal(map[string]json.RawMessage{key: fields[key]}) // It was read as JSON.
		decoder := json.NewDecoder(bytes.NewReader(one))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&request); err != nil {
			return request, mistakeIn(key, err)
		}
	}
	return request.Checked()
}

func mistakeIn(key string, err error) error {
	wrong, mistyped := errors.AsType[*json.UnmarshalTypeError](err)
	switch {
	case strings.HasPrefix(err.Error(), "json: unknown field"):
		return fmt.Errorf("the input has the unknown key %.40q", key)
	case !mistyped:
		return fmt.Errorf("%s: %w", key, err)
	}
	wanted := map[string]string{
		"bool": "true or false, with no quotes", "[]string": `a list, such as ["a"]`, "map[string][]string": `an object, such as {"a": ["b"]}`,
	}[wrong.Type.String()]
	if wanted == "" {
		wanted = "text in quotes"
	}
	return fmt.Errorf("%s must be %s", strings.TrimSpace(wrong.Field), wanted)
}
