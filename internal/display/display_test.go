package display_test

import (
	"fmt"

	"github.com/nodedrainer/node-drainer/internal/display"
)

func ExamplePlain() {
	fmt.Println(display.Plain("two\nlines\x1b[0m", 40))
	fmt.Println(display.Plain("éééééééé", 8))
	// Output:
	// two lines [0m
	// éé…
}
