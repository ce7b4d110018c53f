// Package terminal escapes untrusted text for display, and shows a command's progress on
// standard error.
package terminal

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/term"
)

// Escape replaces each unprintable character in text with a Go escape sequence. Much of the
// printed text comes from clients and upstreams, which must not be able to inject terminal
// control sequences or line breaks.
func Escape(text string) string {
	var escaped strings.Builder
	for _, r := range text {
		if unicode.IsPrint(r) {
			escaped.WriteRune(r)
		} else {
			escaped.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return escaped.String()
}

// EscapeLines is like [Escape], but keeps line breaks.
func EscapeLines(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = Escape(line)
	}
	return strings.Join(lines, "\n")
}

// ProgressLine shows a status text on standard error. On a terminal, each text overwrites the
// previous one. Otherwise each change is printed on a new line. The zero value is ready to use.
type ProgressLine struct{ lastText string }

// Show displays text, unless it equals the previous text.
func (p *ProgressLine) Show(text string) {
	if text = Escape(text); text == p.lastText {
		return
	}
	p.lastText = text
	if width, _, err := term.GetSize(int(os.Stderr.Fd())); err == nil && width > 0 {
		// Truncate the text, because a line that wraps cannot be erased.
		fmt.Fprintf(os.Stderr, "\r\x1b[K%.*s", width-1, text)
	} else if text != "" {
		fmt.Fprintln(os.Stderr, text)
	}
}

// Clear erases the line on a terminal.
func (p *ProgressLine) Clear() { p.Show("") }
