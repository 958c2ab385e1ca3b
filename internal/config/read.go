package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"
	"go.yaml.in/yaml/v3"
)

// MaxFileSize is the size in bytes past which a settings file is refused.
const MaxFileSize = 64 << 10

// Read lays a YAML or JSON settings file over the defaults. It checks keys and types; call Validate
// once the settings are complete.
func Read(file []byte) (Settings, error) {
	settings := Defaults()
	if len(file) > MaxFileSize {
		return settings, fmt.Errorf("the settings are larger than the limit of %d KiB", MaxFileSize>>10)
	}
	// Text copied from a web page brings no-break spaces, which look like the spaces that YAML needs.
	if utf8.Valid(file) {
		file = bytes.ReplaceAll(file, []byte("\u00a0"), []byte(" "))
	}
	// JSON may escape a slash, and the YAML library does not know that escape.
	if json.Valid(bytes.TrimPrefix(file, []byte("\ufeff"))) {
		file = []byte(strings.NewReplacer(`\\`, `\\`, `\/`, `/`).Replace(string(file)))
	}
	decoder := yaml.NewDecoder(bytes.NewReader(file))
	for seen := false; ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return settings, nil
		} else if err != nil {
			return settings, syntaxError(file, err)
		}
		root := document.Content[0]
		if isNull(root) {
			continue
		}
		if seen {
			return settings, fmt.Errorf("line %d: a second YAML document: keep all settings in one", root.Line)
		}
		seen = true
		if err := assign(reflect.ValueOf(&settings).Elem(), root, ""); err != nil {
			return settings, err
		}
	}
}

// syntaxError names the usual slips, for which the YAML library blames "a character" or another line.
func syntaxError(file []byte, err error) error {
	isUTF16 := bytes.HasPrefix(file, []byte{0xff, 0xfe}) || bytes.HasPrefix(file, []byte{0xfe, 0xff})
	text := strings.TrimSpace(strings.TrimPrefix(string(file), "\ufeff"))
	reason := strings.TrimPrefix(err.Error(), "yaml: ")
	for i, line := range strings.Split(string(file), "\n") {
		content := strings.TrimLeft(line, "\ufeff \t")
		var slip string
		switch {
		case isUTF16:
		case !utf8.ValidString(line) || strings.Contains(line, "\x00"):
			slip = "is not UTF-8: save the file in that encoding"
		case strings.HasPrefix(content, "```"):
			slip = "is a Markdown fence: remove it"
		case strings.HasPrefix(content, "//") || strings.HasPrefix(content, "/*"):
			slip = "looks like a comment: start it with # instead"
		case strings.Contains(strings.TrimSuffix(line, content), "\t") && strings.TrimSpace(content) != "" && !strings.HasPrefix(text, "{"):
			slip = "is indented with a tab: use spaces"
		}
		if slip != "" {
			return fmt.Errorf("not valid YAML: %s (line %d %s)", reason, i+1, slip)
		}
	}
	return errors.New("not valid YAML: " + reason)
}

// assign walks the file beside the struct, because the YAML library's own errors name Go types
// where a user needs the key.
func assign(target reflect.Value, node *yaml.Node, key string) error {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	switch {
	case isNull(node):
		return nil
	case target.Kind() == reflect.Struct:
		return assignFields(target, node, key)
	case target.Kind() == reflect.Slice:
		return assignItems(target, node, key)
	case node.Kind != yaml.ScalarNode:
		return errorAt(node, key, "expected a single value")
	}
	if err := assignScalar(target, strings.TrimSpace(node.Value)); err != nil {
		return errorAt(node, key, err.Error())
	}
	return nil
}

func assignFields(target reflect.Value, node *yaml.Node, section string) error {
	if node.Kind != yaml.MappingNode {
		return errorAt(node, section, "expected keys with values, such as `"+keyOf(target.Type().Field(0))+": …`")
	}
	fields := map[string]reflect.Value{}
	for i := range target.NumField() {
		fields[keyOf(target.Type().Field(i))] = target.Field(i)
	}
	seen := map[string]bool{}
	for i := 0; i < len(node.Content); i += 2 {
		name := node.Content[i]
		key := strings.TrimPrefix(section+"."+name.Value, ".")
		field, known := fields[name.Value]
		if !known {
			return errorAt(name, fmt.Sprintf("%.80q", key), "unknown key: did you mean "+nearestKey(section, name.Value)+"?")
		}
		if seen[name.Value] {
			return errorAt(name, key, "is set twice")
		}
		seen[name.Value] = true
		if err := assign(field, node.Content[i+1], key); err != nil {
			return err
		}
	}
	return nil
}

func assignItems(target reflect.Value, node *yaml.Node, key string) error {
	if node.Kind != yaml.SequenceNode {
		return errorAt(node, key, "expected a list: start each item with `- `")
	}
	target.Set(reflect.MakeSlice(target.Type(), len(node.Content), len(node.Content)))
	for i, item := range node.Content {
		if err := assign(target.Index(i), item, fmt.Sprintf("%s[%d]", key, i)); err != nil {
			return err
		}
	}
	return nil
}

func assignScalar(target reflect.Value, text string) error {
	switch value := target.Addr().Interface().(type) {
	case *Duration:
		return value.UnmarshalText([]byte(text))
	case Choice:
		chosen, err := Choose(value, text)
		target.SetString(chosen)
		return err
	case *string:
		*value = text
	case *int:
		number, err := strconv.Atoi(strings.TrimSuffix(text, ".0"))
		if err != nil {
			return fmt.Errorf("%q is not a whole number", text)
		}
		*value = number
	case *bool:
		switch strings.ToLower(text) {
		case "true", "yes", "on":
			*value = true
		case "false", "no", "off":
			*value = false
		default:
			return fmt.Errorf("%q is neither true nor false", text)
		}
	}
	return nil
}

// nearestKey looks in every section, since a wrong indent is as common as a typo.
func nearestKey(section, name string) string {
	section, _, _ = strings.Cut(section, "[")
	name = strings.ToLower(name)
	nearest, least := "", -1
	for _, key := range Keys() {
		parent, _, _ := strings.Cut(strings.TrimSuffix(strings.TrimSuffix(key.Path, key.Name), "."), "[")
		distance := 2 * min(
			levenshtein.ComputeDistance(name, strings.ToLower(key.Name)),
			levenshtein.ComputeDistance(name, strings.ToLower(key.Path)))
		if parent != section {
			distance += 3
		}
		if least < 0 || distance < least {
			nearest, least = key.Path, distance
		}
	}
	return nearest
}

func isNull(node *yaml.Node) bool { return node.ShortTag() == "!!null" }

func errorAt(node *yaml.Node, key, reason string) error {
	if key == "" {
		return fmt.Errorf("line %d: %s", node.Line, reason)
	}
	return fmt.Errorf("line %d: %s: %s", node.Line, key, reason)
}
