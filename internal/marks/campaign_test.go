package marks_test

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/nodedrainer/node-drainer/internal/marks"
)

func TestAHoldFitsATagAndIsReadBack(t *testing.T) {
	stack, name := strings.Repeat("s", 45), strings.Repeat("c", 80)
	for _, hold := range []marks.Hold{
		{Stack: stack, Campaign: name, Suspended: []string{"HealthCheck", "ReplaceUnhealthy"}},
		{Stack: stack, Campaign: name, OrderedAt: time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC), RollsBack: true},
		{Stack: stack, Campaign: "a=b", Suspended: []string{"InstanceRefresh"}, RefreshID: strings.Repeat("r", 36), RollsBack: true},
	} {
		if got := marks.HoldIn(map[string]string{marks.TagCampaign: hold.String()}); !reflect.DeepEqual(got, hold) || len(hold.String()) > 256 {
			t.Errorf("%q is read as %+v", hold, got)
		}
	}
}

func TestAnOrderStandsOnlyForARefreshThatFollowedIt(t *testing.T) {
	ordered, pending := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC), time.Time{}
	soon, later := ordered.Add(5*time.Second), ordered.Add(time.Hour)
	for _, c := range []struct {
		startedAt, now time.Time
		want           bool
	}{{soon, later, true}, {pending, soon, true}, {pending, later, false}, {later, later, false}, {ordered.Add(-time.Minute), soon, false}} {
		if got := (marks.Hold{OrderedAt: ordered}).Owns("any", c.startedAt, c.now); got != c.want {
			t.Errorf("%+v: got %t", c, got)
		}
	}
}
