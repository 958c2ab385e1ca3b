package main

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestTextFromOutsideStaysText(t *testing.T) {
	const text = "a\x1b[1m\u009b\u202e\U000e0001\nb"
	var lines, encoded strings.Builder
	(&printer{to: &lines}).table("", [][]string{{text}})
	if want := "a [1m    b\n"; lines.String() != want {
		t.Errorf("as text: got %q, want %q", lines.String(), want)
	}
	(&printer{to: &encoded}).json(text, "")
	var decoded string
	if err := json.Unmarshal([]byte(encoded.String()), &decoded); err != nil || decoded != text || strings.ContainsAny(encoded.String(), "\x1b\u009b\u202e\U000e0001") {
		t.Errorf("as JSON: got %q, which reads as %q, %v", encoded.String(), decoded, err)
	}
}
