package main

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/cloudwatchlogs"
	"github.com/aws/aws-sdk-go-v2/service/cloudwatchlogs/types"
)

// logGroup answers with at most one event a page. Some pages are empty, as AWS's may be.
type logGroup struct {
	events     []types.FilteredLogEvent
	failAtPage int
}

func (g *logGroup) add(second int64, message string) {
	g.events = append(g.events, types.FilteredLogEvent{EventId: new(strconv.Itoa(len(g.events))), Timestamp: new(second * 1000), Message: &message})
}

func (g *logGroup) FilterLogEvents(_ context.Context, input *cloudwatchlogs.FilterLogEventsInput, _ ...func(*cloudwatchlogs.Options)) (*cloudwatchlogs.FilterLogEventsOutput, error) {
	page, _ := strconv.Atoi(aws.ToString(input.NextToken))
	if page == g.failAtPage {
		return nil, errors.New("throttled")
	}
	var output cloudwatchlogs.FilterLogEventsOutput
	if *g.events[page].Timestamp >= *input.StartTime {
		output.Events = g.events[page : page+1]
	}
	if page+1 < len(g.events) {
		output.NextToken = new(strconv.Itoa(page + 1))
	}
	return &output, nil
}

func TestFollowingNeitherDropsNorRepeatsALine(t *testing.T) {
	group := &logGroup{failAtPage: 2}
	reader := &logReader{client: group, from: time.Unix(100, 0), seen: map[string]time.Time{}}
	var got []string
	read := func() error { return reader.read(t.Context(), func(line logLine) { got = append(got, line.Message) }) }
	mustRead := func() {
		t.Helper()
		if err := read(); err != nil {
			t.Fatal(err)
		}
	}
	group.add(50, "too old")
	group.add(200, "twin")
	group.add(200, "twin")
	if read() == nil {
		t.Fatal("a failed page was not reported")
	}
	group.failAtPage = -1
	mustRead()
	group.add(150, "late")
	group.add(1000, "much later")
	mustRead()
	mustRead()
	group.add(900, "late again")
	mustRead()
	if want := []string{"twin", "twin", "late", "much later", "late again"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if len(reader.seen) != 2 {
		t.Errorf("%d lines are remembered, want only the 2 that can be read again", len(reader.seen))
	}
}

func TestAReceiptInALogLineStaysJSON(t *testing.T) {
	got := readable(`{"level": "INFO", "msg": "ended", "node": "a", "receipt": {"podsEvicted": 2}}`)
	if want := `INFO  ended  node=a receipt={"podsEvicted":2}`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
