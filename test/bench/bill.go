package main

import (
	"fmt"
	"time"

	"github.com/nodedrainer/node-drainer/test/sandbox/lambda"
)

// List prices in us-east-1, in dollars, without any free tier.
const (
	perTransition     = 0.000025
	perGBSecond       = 0.0000133 // arm64
	perInvocation     = 0.20 / 1e6
	perAlarmMonth     = 0.10
	perDashboardMonth = 3.00
	perMetricMonth    = 0.30
	perLogGB          = 0.50

	month = 730 * time.Hour
)

// bill is what Step Functions and Lambda charge for.
type bill struct{ transitions, invocations, gbSeconds float64 }

// billFor counts as Lambda does: whole milliseconds, start-up included.
func billFor(records []lambda.Record) bill {
	b := bill{invocations: float64(len(records))}
	for _, r := range records {
		billed := (r.Duration + r.Init + time.Millisecond - 1).Truncate(time.Millisecond)
		b.gbSeconds += billed.Seconds() * float64(r.MemoryMB) / 1024
	}
	return b
}

// billSince counts every execution, and the invocations from the given time.
func (r *rig) billSince(start time.Time) bill {
	b := billFor(r.recordsBetween(start, time.Now()))
	for _, e := range r.StepFunctions.Executions() {
		b.transitions += float64(e.Transitions)
	}
	return b
}

func (r *rig) recordsBetween(start, end time.Time) []lambda.Record {
	var records []lambda.Record
	for _, record := range r.Lambda.Records() {
		if !record.Start.Before(start) && record.Start.Before(end) {
			records = append(records, record)
		}
	}
	return records
}

func (b bill) plus(other bill) bill {
	return bill{b.transitions + other.transitions, b.invocations + other.invocations, b.gbSeconds + other.gbSeconds}
}

func (b bill) times(n float64) bill {
	return bill{b.transitions * n, b.invocations * n, b.gbSeconds * n}
}

func (b bill) dollars() float64 {
	return b.transitions*perTransition + b.invocations*perInvocation + b.gbSeconds*perGBSecond
}

func (b bill) row(what string) []string {
	return []string{what, fmt.Sprintf("%.0f", b.transitions), fmt.Sprintf("%.0f", b.invocations), fmt.Sprintf("%.3f", b.gbSeconds), fmt.Sprintf("$%.5f", b.dollars())}
}
