package cloudformation

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// noValue is AWS::NoValue. It vanishes from the list or object that holds it.
type noValue struct{}

// resolver evaluates a template's intrinsic functions. After an error it goes on with empty
// values, and err keeps the first.
type resolver struct {
	body       *templateBody
	parameters map[string]any
	// resource returns a resource's attribute, or its Ref if the attribute is empty.
	resource   func(logicalID, attribute string) (any, error)
	evaluating []string
	err        error
}

func (r *resolver) failf(format string, args ...any) any {
	if r.err == nil {
		r.err = fmt.Errorf(format, args...)
	}
	return ""
}

func (r *resolver) resolve(value any) any {
	switch value := value.(type) {
	case []any:
		list := []any{}
		for _, item := range value {
			if item = r.resolve(item); item != (noValue{}) {
				list = append(list, item)
			}
		}
		return list
	case map[string]any:
		object := map[string]any{}
		for _, key := range slices.Sorted(maps.Keys(value)) {
			if len(value) == 1 && (key == "Ref" || strings.HasPrefix(key, "Fn::")) {
				return r.call(key, value[key])
			}
			if item := r.resolve(value[key]); item != (noValue{}) {
				object[key] = item
			}
		}
		return object
	}
	return value
}

var argumentCounts = map[string]int{
	"Fn::If": 3, "Fn::GetAtt": 2, "Fn::Join": 2, "Fn::Split": 2, "Fn::Select": 2, "Fn::FindInMap": 3,
	"Fn::Sub": 2, "Fn::Equals": 2, "Fn::Not": 1,
}

func (r *resolver) call(function string, argument any) any {
	args, _ := argument.([]any)
	if short, ok := argument.(string); ok {
		switch function {
		case "Ref":
			return r.lookUp(short, "")
		case "Fn::GetAtt":
			id, attribute, _ := strings.Cut(short, ".")
			return r.lookUp(id, attribute)
		case "Fn::Sub":
			return r.substitute(short, nil)
		}
	}
	if want, ok := argumentCounts[function]; ok && len(args) != want {
		return r.failf("%s takes a list of %d", function, want)
	}
	switch function {
	case "Fn::If":
		if r.condition(r.text(args[0])) {
			return r.resolve(args[1])
		}
		return r.resolve(args[2])
	case "Fn::GetAtt":
		return r.lookUp(r.text(args[0]), r.text(args[1]))
	case "Fn::Sub":
		variables, _ := args[1].(map[string]any)
		return r.substitute(r.text(args[0]), variables)
	case "Fn::Join":
		var parts []string
		for _, item := range r.list(args[1]) {
			parts = append(parts, r.text(item))
		}
		return strings.Join(parts, r.text(args[0]))
	case "Fn::Split":
		return split(r.text(args[1]), r.text(args[0]))
	case "Fn::Select":
		list := r.list(args[1])
		index, err := strconv.Atoi(r.text(args[0]))
		if err != nil || index < 0 || index >= len(list) {
			return r.failf("Fn::Select cannot select %v from %v", args[0], list)
		}
		return list[index]
	case "Fn::FindInMap":
		value, ok := r.body.Mappings[r.text(args[0])][r.text(args[1])][r.text(args[2])]
		if !ok {
			return r.failf("Fn::FindInMap finds nothing at %v", r.resolve(args))
		}
		return value
	case "Fn::Equals":
		return r.text(args[0]) == r.text(args[1])
	case "Fn::Not":
		return !r.truth(args[0])
	case "Fn::And":
		return !slices.ContainsFunc(args, func(arg any) bool { return !r.truth(arg) })
	case "Fn::Or":
		return slices.ContainsFunc(args, r.truth)
	}
	return r.failf("the sandbox cannot evaluate %s of %v", function, argument)
}

func (r *resolver) lookUp(name, attribute string) any {
	if value, ok := r.parameters[name]; ok && attribute == "" {
		return value
	}
	value, err := r.resource(name, attribute)
	if err != nil {
		return r.failf("%w", err)
	}
	return value
}

var placeholder = regexp.MustCompile(`\$\{[^}]*\}`)

func (r *resolver) substitute(text string, variables map[string]any) string {
	return placeholder.ReplaceAllStringFunc(text, func(match string) string {
		name := match[2 : len(match)-1]
		if literal, ok := strings.CutPrefix(name, "!"); ok {
			return "${" + literal + "}"
		}
		if value, ok := variables[name]; ok {
			return r.text(value)
		}
		id, attribute, _ := strings.Cut(name, ".")
		return r.text(r.lookUp(id, attribute))
	})
}

// condition evaluates a named condition. No name at all is true.
func (r *resolver) condition(name string) bool {
	expression, ok := r.body.Conditions[name]
	switch {
	case name == "":
		return true
	case !ok || slices.Contains(r.evaluating, name):
		r.failf("condition %s is missing or circular", name)
		return false
	}
	r.evaluating = append(r.evaluating, name)
	defer func() { r.evaluating = r.evaluating[:len(r.evaluating)-1] }()
	return r.truth(expression)
}

func (r *resolver) truth(expression any) bool {
	if object, ok := expression.(map[string]any); ok && object["Condition"] != nil {
		return r.condition(r.text(object["Condition"]))
	}
	truth, ok := r.resolve(expression).(bool)
	if !ok {
		r.failf("%v is not a condition", expression)
	}
	return truth
}

func (r *resolver) text(value any) string {
	value = r.resolve(value)
	text, ok := scalarText(value)
	if !ok {
		r.failf("%v is not a string", value)
	}
	return text
}

func (r *resolver) list(value any) []any {
	list, ok := r.resolve(value).([]any)
	if !ok {
		r.failf("%v is not a list", value)
	}
	return list
}

func scalarText(value any) (string, bool) {
	switch value := value.(type) {
	case string:
		return value, true
	case bool:
		return strconv.FormatBool(value), true
	case float64:
		return strconv.FormatFloat(value, 'f', -1, 64), true
	}
	return "", false
}

func split(text, separator string) []any {
	var list []any
	for part := range strings.SplitSeq(text, separator) {
		list = append(list, part)
	}
	return list
}

// bindParameters returns the value of each parameter, pseudo parameters included.
func bindParameters(declared map[string]parameter, given map[string]string, id identity) (map[string]any, error) {
	values := map[string]any{
		"AWS::AccountId": id.account, "AWS::Region": id.region, "AWS::Partition": "aws", "AWS::URLSuffix": "amazonaws.com",
		"AWS::StackName": id.stack, "AWS::StackId": id.stackID(), "AWS::NotificationARNs": []any{}, "AWS::NoValue": noValue{},
	}
	for name := range given {
		if _, ok := declared[name]; !ok {
			return nil, fmt.Errorf("parameter %s does not exist in the template", name)
		}
	}
	for name, p := range declared {
		text, ok := given[name]
		if !ok {
			if text, ok = scalarText(p.Default); !ok {
				return nil, fmt.Errorf("parameter %s must have a value", name)
			}
		}
		items := []any{text}
		values[name] = text
		if p.Type == "CommaDelimitedList" || strings.HasPrefix(p.Type, "List<") {
			items = split(text, ",")
			for i, item := range items {
				items[i] = strings.TrimSpace(item.(string))
			}
			values[name] = items
		}
		for _, item := range items {
			if !p.allows(item.(string)) {
				return nil, fmt.Errorf("parameter %s does not allow the value %q", name, item)
			}
		}
	}
	return values, nil
}

func (p parameter) allows(value string) bool {
	listed := slices.ContainsFunc(p.AllowedValues, func(allowed any) bool {
		text, _ := scalarText(allowed)
		return text == value
	})
	matched, _ := regexp.MatchString("^(?:"+cmp.Or(p.AllowedPattern, "(?s).*")+")$", value)
	return matched && (listed || len(p.AllowedValues) == 0)
}
