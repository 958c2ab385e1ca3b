package manual

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
)

// A page shows a sample in the fenced block after a line <!-- sample NAME -->.
var sampleBlock = regexp.MustCompile("(?s)<!-- sample ([\\w-]+) -->\n```text\n(.*?)```")

const duration = `\b(\d+(\.\d+)?[hms])+\b`

var (
	// generatedText matches what differs in each run: a ReplicaSet's pod, an instance, a refresh, a time, a campaign,
	// a self-test, and how often a step was repeated.
	generatedText = regexp.MustCompile(`-[bcdfghjklmnpqrstvwxz2-9]{6,10}-[bcdfghjklmnpqrstvwxz2-9]{5}\b|\bi-[0-9a-f]{17}|` +
		`[0-9a-f]{8}-[0-9a-f-]{27}|[\d-]{8,10}T[\d:]{6,8}Z(-[a-z2-7]{4}\b)?|\d\d:\d\d:\d\d| x\d+\b|selftest-[a-z2-7]{8}\b`)
	// durations matches each of them. Those in the first group are settings, and the others were measured.
	durations = regexp.MustCompile(`(after ` + duration + `,|(timeout of|--for|^\d+ \d+ \S+) ` + duration + `)|` + duration)
	// rollProgress matches the lines that a roll prints or not, by when it happens to look.
	rollProgress = regexp.MustCompile(`^(Pending|InProgress): |^\(node-\d+\): `)
	// rollChance matches what depends on that moment, or on where the scheduler has put the pods.
	rollChance = regexp.MustCompile(`^(Pending|InProgress): \d+|\d+ (draining|launching)|, about \S+ left|node-\d+|\d+( of \d+)? pods?: \S+`)
	// rollSurges is a count that depends on which nodes of a roll drain together.
	rollSurges = regexp.MustCompile(`moved, \d+ replaced first`)
)

// shape returns what stays the same in a text from run to run, and apart from that a roll's lines of progress.
func shape(text string) (lines, progress []string) {
	for line := range strings.Lines(text) {
		words := strings.Fields(generatedText.ReplaceAllString(line, ""))
		// Where a long line is cut off depends on the names in it.
		if strings.HasSuffix(strings.TrimSpace(line), "…") {
			words = words[:min(len(words), 15)]
		}
		line = durations.ReplaceAllStringFunc(strings.Join(words, " "), func(match string) string {
			if durations.FindStringSubmatch(match)[1] != "" {
				return match
			}
			return "DURATION"
		})
		if rollProgress.MatchString(line) {
			progress = append(progress, rollChance.ReplaceAllString(line, ""))
		} else if line != "" {
			lines = append(lines, rollSurges.ReplaceAllString(line, "moved, some replaced first"))
		}
	}
	slices.Sort(lines)
	return lines, progress
}

// shows reports whether a sample has the shape of a run's text. It may have any of the run's lines of progress.
func shows(sample, text string) bool {
	lines, progress := shape(sample)
	wantLines, possible := shape(text)
	return slices.Equal(lines, wantLines) && !slices.ContainsFunc(progress, func(line string) bool { return !slices.Contains(possible, line) })
}

var (
	// editing is needed because the stories run in parallel, and share pages.
	editing sync.Mutex
	taken   = map[string]bool{}
)

func pages(t *testing.T) []string {
	found, err := filepath.Glob(checkout(t).Path("docs", "*.md"))
	if err != nil {
		t.Fatal(err)
	}
	return append(found, checkout(t).Path("README.md"))
}

// sample makes sure that the manual shows a text of this shape under the name. With -update it writes the
// text there, unless only times and IDs would change. Unseen has the lines of progress that this run could have printed too.
func sample(t *testing.T, name, text string, unseen ...string) {
	t.Helper()
	editing.Lock()
	defer editing.Unlock()
	text, taken[name] = strings.TrimSpace(text)+"\n", true
	shown := false
	for _, path := range pages(t) {
		page := read(t, path)
		for _, block := range sampleBlock.FindAllStringSubmatch(page, -1) {
			if block[1] != name {
				continue
			}
			shown = true
			if shows(block[2], text+strings.Join(unseen, "\n")) {
				continue
			}
			t.Logf("the sample %s is now:\n%s", name, text)
			relative, _ := filepath.Rel(string(checkout(t)), path)
			generated(t, relative, strings.Replace(page, block[0], "<!-- sample "+name+" -->\n```text\n"+text+"```", 1))
		}
	}
	if !shown {
		t.Errorf("no page shows the sample %s:\n%s", name, text)
	}
}

func TestASampleMayDifferOnlyInWhatIsByChance(t *testing.T) {
	const text = `09:57:47  EvictBatch  waiting for 3 of 3 pods: shop/web-9b99c7c84-bptpl is stopping
09:57:50  Complete  drained node-3 in 6s: 3 pods evicted
  09:57:51  5.0s  EvictBatch x2  needs attention: after 5s, 1 pod still on node-1
  1  0  shop/web-9b99c7c84-bptpl  30s
09:57:52  InProgress: 0 of 3 replaced, 1 draining, 2 launching, about 4s left
09:57:53    i-0003459cd0ff2002b (node-2): waiting for 1 of 1 pod: shop/db-0 is stopping
`
	for _, c := range []struct {
		from, to string
		same     bool
	}{
		{"09:57:47", "10:00:01", true},
		{"9b99c7c84-bptpl", "55c7d9bc4b-29b99", true},
		{"in 6s", "in 1m2s", true},
		{"5.0s  EvictBatch x2", "12s  EvictBatch x3", true},
		{"0 of 3 replaced, 1 draining, 2 launching, about 4s left", "2 of 3 replaced, 0 draining, 0 launching", true},
		{"(node-2): waiting for 1 of 1 pod", "(node-1): waiting for 2 of 2 pods", true},
		{"1 of 1 pod: shop/db-0", "3 pods: shop/web-0", true},
		{"3 of 3 pods", "2 of 3 pods", false},
		{"bptpl is stopping", "bptpl is leaving", false},
		{"needs attention", "needs help", false},
		{"3 pods evicted", "4 pods evicted", false},
		{"node-3", "node-1", false},
		{"after 5s", "after 9s", false},
		{"30s", "45s", false},
		{"of 3 replaced", "of 4 replaced", false},
		{"1 draining", "1 leaving", false},
		{"db-0 is stopping", "db-0 is leaving", false},
		{"evicted\n", "evicted\na new line\n", false},
		{"09:57:47  EvictBatch  waiting for 3 of 3 pods: shop/web-9b99c7c84-bptpl is stopping\n", "", false},
	} {
		if other := strings.Replace(text, c.from, c.to, 1); other == text || shows(other, text) != c.same {
			t.Errorf("with %q for %q, want the same shape to be %t", c.to, c.from, c.same)
		}
	}
}
