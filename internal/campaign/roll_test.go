package campaign_test

import (
	"testing"
	"time"

	"github.com/nodedrainer/node-drainer/internal/campaign"
	"github.com/nodedrainer/node-drainer/internal/refresh"
)

func TestOnlyARefreshThatFailsAfterFourteenDaysHasRunOut(t *testing.T) {
	const day = 24 * time.Hour
	roll := campaign.GroupRoll{OrderedAt: time.Date(2026, time.March, 1, 22, 0, 0, 0, time.UTC)}
	for _, c := range []struct {
		status string
		after  time.Duration
		want   bool
	}{
		{refresh.Failed, 14 * day, true},
		{refresh.Failed, 14*day - time.Minute, true},
		{refresh.Failed, 13 * day, false},
		{"Cancelled", 14 * day, false},
	} {
		if got := roll.RanOut(refresh.Refresh{Status: c.status}, roll.OrderedAt.Add(c.after)); got != c.want {
			t.Errorf("%s after %s: got %t", c.status, c.after, got)
		}
	}
}
