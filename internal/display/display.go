// Package display writes text, times and counts for people to read.
package display

import (
	"fmt"
	"strings"
	"time"
	"unicode"
)

// Plain makes text from outside safe to show: one line, no control characters, at most limit bytes.
func Plain(text string, limit int) string {
	text = strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, text)
	if len(text) <= limit {
		return text
	}
	const ellipsis = "…"
	return strings.ToValidUTF8(text[:limit-len(ellipsis)], "") + ellipsis
}

// Stamp writes a time as summaries and causes show it.
func Stamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }

// Count writes a number with its noun, such as "1 pod" or "2 pods".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
