package manual

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/nodedrainer/node-drainer/internal/config"
)

const example = `# yaml-language-server: $schema=docs/drainer.schema.json
clusters:
  - name: prod
drain:
  timeout: 30m
  onTimeout: force
policies:
  - name: databases
    match: {cluster: prod, group: db-*}
    drain: {timeout: 1d, onTimeout: fail, maxConcurrent: 1}
`

// introduction has ' where the page has a backquote.
const introduction = `<!-- Written by "make docs", from internal/config and test/manual. -->
# Settings

Settings go in 'drainer.yaml', beside 'cdk.json'. [The other ways to install](install.md) take the same keys. Every key is optional once a cluster is named.

'''yaml
%s'''

The file is YAML or JSON of at most %d KiB, with aliases but no merge keys. A duration has a unit: '90s', '1h30m', '2d'. A deploy changes running drains too.
Settings that cannot do what they say get a warning, and mistakes stop the synthesis:

'''
%s
'''

With make, 'CLUSTER=NAME' adds EKS clusters, 'CONFIG=FILE' reads another file, and 'STACK=NAME' names the stack. The CDK takes those as '-c cluster=NAME' and so on,
and also '-c permissionsBoundary=NAME' and '-c rolePath=/PATH/', which make passes on from 'ARGS'.
`

const tableHead = "\n| Key | Default | Meaning |\n|---|---|---|\n"

func TestSettingsPage(t *testing.T) {
	settings, err := config.Read([]byte(example))
	if err == nil {
		err = settings.Validate()
	}
	if err != nil {
		t.Fatalf("the example: %v", err)
	}
	_, mistakes := config.Load([]byte("drain:\n  timout: 1h\n  holdFor: 90\n  maxConcurrent: 0\n"))
	page := strings.ReplaceAll(fmt.Sprintf(introduction, example, config.MaxFileSize>>10, mistakes), "'", "`")
	general, sections := "\n## General\n"+tableHead, ""
	for _, key := range config.Keys() {
		switch {
		case key.Doc == "":
			t.Errorf("%s has no doc tag", key.Path)
		case strings.HasPrefix(key.Path, "policies[].") && len(key.Keys) > 0:
			sections += row(key)
		case key.Path == "steps":
			sections += "\n## steps\n\n[Your own functions](steps.md). `steps.afterDrain` takes the same keys.\n" + tableHead
		case key.Path == "steps.beforeEviction" || strings.HasPrefix(key.Path, "steps.afterDrain"):
		case len(key.Keys) > 0:
			sections += fmt.Sprintf("\n## %s\n\n%s\n%s", key.Path, key.Doc, tableHead)
		case key.Path == key.Name:
			general += row(key)
		default:
			sections += row(key)
		}
	}
	generated(t, "docs/settings.md", page+general+sections)
}

// row leaves the type to the default, which shows it, or else to the meaning.
func row(key config.Key) string {
	value := ""
	if hasDefault(key) {
		value = fmt.Sprintf("`%v`", key.Default)
	}
	switch typed := key.Default.(type) {
	case config.Choice:
		others := slices.DeleteFunc(slices.Clone(typed.Choices()), func(choice string) bool { return choice == fmt.Sprint(typed) })
		value += " (or `" + strings.Join(others, "`, `") + "`)"
	case []string, []config.Right:
		value = "`[]`"
	}
	return fmt.Sprintf("| `%s` | %s | %s |\n", key.Path, value, key.Doc)
}

func hasDefault(key config.Key) bool {
	value := reflect.ValueOf(key.Default)
	return !slices.Contains([]reflect.Kind{reflect.Slice, reflect.Struct, reflect.Map}, value.Kind()) && key.Default != ""
}

type schema = map[string]any

func TestSchema(t *testing.T) {
	root := objectOf(config.Tree())
	root["$schema"], root["title"] = "http://json-schema.org/draft-07/schema#", "drainer.yaml, the settings of node-drainer"
	text, err := json.MarshalIndent(root, "", "  ")
	if err != nil {
		t.Fatal(err)
	}
	generated(t, "docs/drainer.schema.json", string(text)+"\n")
}

func objectOf(keys []config.Key) schema {
	properties := schema{}
	for _, key := range keys {
		property := typeOf(key)
		property["description"] = key.Doc
		if hasDefault(key) {
			property["default"] = key.Default
		}
		properties[key.Name] = property
	}
	return schema{"type": "object", "additionalProperties": false, "properties": properties}
}

func typeOf(key config.Key) schema {
	switch typed := key.Default.(type) {
	case config.Choice:
		return schema{"enum": typed.Choices()}
	case config.Duration:
		return schema{"type": "string", "pattern": `^([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+$`}
	case string:
		return schema{"type": "string"}
	case bool:
		return schema{"type": "boolean"}
	case int:
		if key.Path == "logRetentionDays" {
			return schema{"enum": config.RetentionDays}
		}
		return schema{"type": "integer"}
	case []string:
		return schema{"type": "array", "items": schema{"type": "string"}}
	case []config.Cluster:
		return listOf(key, "name")
	case []config.Step:
		return listOf(key, "name", "function")
	case []config.Policy:
		return listOf(key, "match")
	case config.Windows:
		return schema{"type": "array", "items": objectOf(key.Keys)}
	case config.Overrides:
		return schema{"allOf": []schema{{"$ref": "#/properties/" + key.Name}}}
	}
	return objectOf(key.Keys)
}

func listOf(key config.Key, required ...string) schema {
	item := objectOf(key.Keys)
	item["required"] = required
	return schema{"type": "array", "items": item}
}
