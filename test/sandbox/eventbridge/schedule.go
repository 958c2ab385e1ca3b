package eventbridge

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

var rateExpression = regexp.MustCompile(`^rate\(([1-9]\d*) (minute|hour|day)(s?)\)$`)

func parseRate(expression string) (time.Duration, error) {
	parts := rateExpression.FindStringSubmatch(expression)
	// EventBridge refuses both "1 minutes" and "5 minute".
	if parts == nil || (parts[1] == "1") != (parts[3] == "") {
		return 0, fmt.Errorf("schedule %q is not a valid rate expression", expression)
	}
	count, err := strconv.Atoi(parts[1])
	unit := map[string]time.Duration{"minute": time.Minute, "hour": time.Hour, "day": 24 * time.Hour}[parts[2]]
	return time.Duration(count) * unit, err
}

func (b *Bus) tick(ctx context.Context, r *rule, period time.Duration) {
	ticker := time.NewTicker(period)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			b.deliver([]*rule{r}, 0, scheduledEvent)
		case <-ctx.Done():
			return
		}
	}
}

// FireSchedules fires the named scheduled rules now, or all of them if none is named, and waits
// until Lambda is done with their events, retries included.
func (b *Bus) FireSchedules(ctx context.Context, names ...string) error {
	b.mu.Lock()
	var due []*rule
	for _, r := range b.rules {
		if r.Schedule != "" && !r.Disabled && (len(names) == 0 || slices.Contains(names, r.Name)) {
			due = append(due, r)
		}
	}
	b.mu.Unlock()
	if len(due) < max(len(names), 1) {
		return fmt.Errorf("found %d enabled scheduled rules for the names %q", len(due), names)
	}
	return wait(ctx, b.deliver(due, 0, scheduledEvent))
}

func scheduledEvent(r *rule) []byte {
	arn := strings.Split(r.ARN, ":")
	event, _ := json.Marshal(map[string]any{ // Strings always marshal.
		"version": "0", "id": rand.Text(), "source": "aws.events", "detail-type": "Scheduled Event",
		"region": arn[3], "account": arn[4], "time": time.Now().UTC().Format(time.RFC3339),
		"resources": []string{r.ARN}, "detail": struct{}{},
	})
	return event
}
