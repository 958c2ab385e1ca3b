package main

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/nodedrainer/node-drainer/internal/display"
	"github.com/nodedrainer/node-drainer/internal/timing"
	"github.com/nodedrainer/node-drainer/test/sandbox"
	"github.com/nodedrainer/node-drainer/test/sandbox/account"
)

const (
	idleNodes  = 20
	idleSweeps = 10
)

// idleMonth is what the stack costs when nothing is drained.
type idleMonth struct {
	sweep                       bill
	logBytes, sweepGB           float64 // per sweep; sweepGB is the memory of its functions
	alarms, dashboards, metrics int
}

func (m *idleMonth) measure(ctx context.Context, r *rig) error {
	for range idleNodes {
		if _, err := r.AddNode(ctx, sandbox.NodeSpec{Name: newName("idle")}); err != nil {
			return err
		}
	}
	// Functions that run every minute are warm, so the first sweep is left out.
	if err := r.Bus.FireSchedules(ctx); err != nil {
		return err
	}
	start := time.Now()
	for range idleSweeps {
		if err := r.Bus.FireSchedules(ctx); err != nil {
			return err
		}
	}
	for _, record := range r.recordsBetween(start, time.Now()) {
		if record.Error != "" {
			return fmt.Errorf("%s failed with %s", record.Function, record.Error)
		}
		m.sweepGB += float64(record.MemoryMB) / 1024 / idleSweeps
	}
	m.sweep = r.billSince(start).times(1.0 / idleSweeps)
	for _, line := range r.logs() {
		if !line.Time.Before(start) {
			m.logBytes += float64(len(line.Message)) / idleSweeps
		}
	}
	m.alarms, m.dashboards = len(r.Stack.Resources("AWS::CloudWatch::Alarm")), len(r.Stack.Resources("AWS::CloudWatch::Dashboard"))
	m.metrics = r.metricsWritten()
	return nil
}

func (r *rig) logs() []account.LogEvent {
	var lines []account.LogEvent
	for _, group := range r.Stack.Resources("AWS::Logs::LogGroup") {
		lines = append(lines, r.Account.Logs(group.PhysicalID)...)
	}
	return lines
}

// metricsWritten counts the custom metrics that the functions have embedded in their logs. As in CloudWatch's bill,
// a name counts once for each set of dimensions. The bench has one stack and one cluster, so a set has one value.
func (r *rig) metricsWritten() int {
	names := map[string]bool{}
	for _, line := range r.logs() {
		var embedded struct {
			AWS struct {
				CloudWatchMetrics []struct {
					Dimensions [][]string
					Metrics    []struct{ Name string }
				}
			} `json:"_aws"`
		}
		if json.Unmarshal([]byte(line.Message), &embedded) != nil {
			continue
		}
		for _, set := range embedded.AWS.CloudWatchMetrics {
			for _, metric := range set.Metrics {
				for _, dimensions := range set.Dimensions {
					names[fmt.Sprint(metric.Name, dimensions)] = true
				}
			}
		}
	}
	return len(names)
}

func (b *bench) reportIdle(m idleMonth, drainMetrics int) {
	sweeps := float64(month / timing.SweepPeriod)
	rows, total := [][]string{{"Item", "A month"}}, 0.0
	add := func(dollars float64, format string, args ...any) {
		rows, total = append(rows, []string{fmt.Sprintf(format, args...), fmt.Sprintf("$%.2f", dollars)}), total+dollars
	}
	add(m.sweep.times(sweeps).dollars(), "%.0f sweeps of %.0f invocations and %.4f GB-seconds", sweeps, m.sweep.invocations, m.sweep.gbSeconds)
	add(m.logBytes*sweeps/1e9*perLogGB, "Their own log lines, %.0f bytes a sweep, at $%.2f a GB", m.logBytes, perLogGB)
	add(float64(m.alarms)*perAlarmMonth, "%s at $%.2f", display.Count(m.alarms, "alarm"), perAlarmMonth)
	add(float64(m.dashboards)*perDashboardMonth, "%s at $%.2f", display.Count(m.dashboards, "dashboard"), perDashboardMonth)
	add(float64(m.metrics)*perMetricMonth, "%s written while idle, at $%.2f", display.Count(m.metrics, "custom metric"), perMetricMonth)
	b.text("Idle, from %d measured sweeps of %d nodes and list prices in us-east-1, without the free tier:", idleSweeps, idleNodes)
	b.table(append(rows, []string{"**Total**", fmt.Sprintf("**$%.2f**", total)}))
	b.text("Each further 100 ms that the sweep's functions take on AWS adds $%.2f a month. A drain writes %s, billed by the hour in which "+
		"they are written and not counted above: $%.4f for each hour with a drain, or $%.2f a month if every hour has one.",
		0.1*m.sweepGB*sweeps*perGBSecond, display.Count(drainMetrics, "custom metric"),
		float64(drainMetrics)*perMetricMonth/month.Hours(), float64(drainMetrics)*perMetricMonth)
}
