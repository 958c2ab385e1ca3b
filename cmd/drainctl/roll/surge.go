// Package roll is the arithmetic and the display of `drainctl roll`. It makes no calls.
package roll

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// Surge is the value of --surge: how many instances are launched at a time.
type Surge struct {
	Count   int
	Percent bool
}

func (s *Surge) String() string {
	if s.Percent {
		return fmt.Sprint(s.Count, "%")
	}
	return strconv.Itoa(s.Count)
}

// Type implements pflag.Value.
func (s *Surge) Type() string { return "N|N%" }

// Set implements pflag.Value.
func (s *Surge) Set(text string) error {
	number, percent := strings.CutSuffix(strings.TrimSpace(text), "%")
	count, err := strconv.ParseUint(strings.TrimSpace(number), 10, 16)
	if err != nil || count == 0 || percent && count > 100 {
		return errors.New("write a number of instances, such as 5, or a share from 1% to 100%")
	}
	*s = Surge{int(count), percent}
	return nil
}

// PercentOf returns the surge as Auto Scaling takes it, in whole percent of the desired capacity.
func (s Surge) PercentOf(desired int) int {
	if s.Percent {
		return s.Count
	}
	return min(divideUp(100*s.Count, max(desired, 1)), 100)
}

// AtATime is how many instances that comes to.
func (s Surge) AtATime(desired int) int { return max(desired*s.PercentOf(desired)/100, 1) }

// CanaryPercent is the first checkpoint. Auto Scaling has none below 1%.
const CanaryPercent = 1

// Canaries returns how many of a group's old instances go first: one for each hundred of the group. A
// checkpoint counts all that are up to date, so where some are, it may have been reached from the start.
func Canaries(old, size int) int { return max(divideUp(size*CanaryPercent, 100)-(size-old), 0) }

func divideUp(a, b int) int { return (a + b - 1) / b }
