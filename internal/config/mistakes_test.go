package config_test

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/nodedrainer/node-drainer/internal/config"
)

func mistakesOf(text string) []string {
	if _, err := config.Load([]byte(text)); err != nil {
		return strings.Split(err.Error(), "\n")
	}
	return nil
}

func TestAllMistakesOfAFileComeAtOnceAndInOrder(t *testing.T) {
	const text = `logRetentionDays: 31
clusters:
  - name: a b
    acess: aws-auth
  - access: aws-auth
drain:
  maxConcurrent: 0
  timeout: 90
  onTimeout: "re\ntry"
  timeout: 1h
hooks:
  groups:
    - workers
    - "*"
---
launch: {}
`
	want := []string{
		"line 1: logRetentionDays: 31 is not one of",
		`line 3: clusters[0].name: "a b" is not a cluster's name`,
		`line 4: "clusters[0].acess": unknown key: did you mean clusters[].access?`,
		`line 5: clusters[1].name: has no value: expected a cluster's name`,
		"line 7: drain.maxConcurrent: 0 is not between 1 and 500",
		"line 8: drain.timeout: 90 has no unit",
		`line 9: drain.onTimeout: "re\ntry" is not one of`,
		"line 10: drain.timeout: is set twice, here and on line 8",
		`line 14: hooks.groups[1]: "*" is not`,
		"line 16: a second YAML document",
	}
	got := mistakesOf(text)
	if len(got) != len(want) {
		t.Fatalf("got\n%s", strings.Join(got, "\n"))
	}
	for i := range want {
		if !strings.HasPrefix(got[i], want[i]) {
			t.Errorf("got %q, want %q", got[i], want[i])
		}
	}
	if _, err := config.Read([]byte(text)); fmt.Sprint(err) != strings.Join(got, "\n") {
		t.Errorf("Read says\n%v", err)
	}
}

func TestOneSlipIsOneLine(t *testing.T) {
	for _, text := range []string{
		"clusters: [prod]",
		"clusters: [{nam: prod}]",
		"clusters: [{name: [prod]}]",
		"clusters: [{name: a, access: kubeconfig, kubeconfigSecrt: b}]",
		"clusters: [{name: a, access: kubeconfg}]",
		"clusters: [&a {name: a}, {<<: *a}]",
		"network: {subnets: subnet-0a, securityGroups: [sg-0a]}",
		"network: {subnet: [subnet-0a], securityGroups: [sg-0a]}",
		"hooks: {groups: [[a]]}",
		"drain: {onTimeout: retry}",
		"drain: {maxConcurrent: many}",
	} {
		if got := mistakesOf(text); len(got) != 1 {
			t.Errorf("%q: got %q", text, got)
		}
	}
}

// An app may read subnets from the file, and give their security group as a prop.
func TestReadLeavesValuesToTheCallerWhoCompletesThem(t *testing.T) {
	const text = "network: {subnets: [subnet-0a]}"
	if _, err := config.Read([]byte(text)); err != nil || len(mistakesOf(text)) != 1 {
		t.Errorf("Read says %v, and Load %q", err, mistakesOf(text))
	}
}

func TestNoMistakeRepeatsALongValue(t *testing.T) {
	long := strings.Repeat("é", 10_000)
	texts := []string{"? " + long + "\n: 1", "drain: *" + strings.Repeat("a", 10_000), "drain: {timeout: " + strings.Repeat("0", 10_000) + "}",
		fmt.Sprintf("clusters: [{name: %s}, {name: %[1]s}]", long)}
	for _, key := range config.Keys() {
		value := `"=*` + long + `"`
		if _, isList := key.Default.([]string); isList {
			value = "[" + value + "]"
		}
		text := value
		for _, name := range slices.Backward(strings.Split(key.Path, ".")) {
			if section, isList := strings.CutSuffix(name, "[]"); isList {
				name, text = section, "["+text+"]"
			}
			text = "{" + name + ": " + text + "}"
		}
		texts = append(texts, text)
	}
	for _, text := range texts {
		got := mistakesOf(text)
		if len(got) == 0 {
			t.Errorf("%.60q was accepted", text)
		}
		for _, line := range got {
			if len(line) > 400 {
				t.Errorf("%.60q: a line of %d bytes: %.100s", text, len(line), line)
			}
		}
	}
}

func TestNoFileCostsMuchMoreThanItsSize(t *testing.T) {
	for _, c := range []struct{ name, text, want string }{
		{"a long value", "hooks: {groups: [&a " + strings.Repeat("g", 32_000) + strings.Repeat(",*a", 11_000) + "]}", "aliases expand"},
		{"a long key", "clusters: [&a {? " + strings.Repeat("k", 32_000) + "}" + strings.Repeat(",*a", 11_000) + "]", "aliases expand"},
		{"many unknown keys", "clusters: [&a {" + strings.Repeat("k,", 16_000) + "}" + strings.Repeat(",*a", 11_000) + "]", "more mistakes"},
		{"many repeated keys", "clusters: [&a {" + strings.Repeat("ca,", 10_000) + "}" + strings.Repeat(",*a", 11_000) + "]", "more mistakes"},
		{"many bad values", "hooks: {groups: [" + strings.Repeat("$,", 32_000) + "]}", "more mistakes"},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		got := mistakesOf(c.text)
		runtime.ReadMemStats(&after)
		if all := strings.Join(got, "\n"); len(got) > 101 || !strings.Contains(all, c.want) {
			t.Errorf("%s: %d lines, want %q in %.200q", c.name, len(got), c.want, all)
		}
		if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 100<<20 {
			t.Errorf("%s: took %d MiB", c.name, allocated>>20)
		}
	}
}

func TestAnAliasStandsForItsValue(t *testing.T) {
	s, err := config.Load([]byte("loadBalancers: {targetGroups: &both [web], classic: *both, maxWait: &wait 9m}\nvolumes: {maxWait: *wait}"))
	if got := fmt.Sprint(s.LoadBalancers.Classic, s.Volumes.MaxWait); err != nil || got != "[web] 9m" {
		t.Errorf("got %s, %v", got, err)
	}
}
