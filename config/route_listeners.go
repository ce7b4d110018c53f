package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// UsesListener reports whether the route applies on the listener.
func (r *Route) UsesListener(l *Listener) bool {
	if len(r.Listeners) == 0 {
		return !l.IsRedirectOnly
	}
	return slices.Contains(r.Listeners, l.Name)
}

func parseListenerName(text string) (string, error) {
	if !namePattern.MatchString(text) {
		return "", errors.New(`is not a listener name; use letters, digits, "_", "-" and ".", such as "public"`)
	}
	return text, nil
}

// checkListenerNames checks that names are unique, and that routes name only HTTP listeners.
func (d *decoder) checkListenerNames(c *Config) {
	var names []string
	indexByName := map[string]int{}
	for i, l := range c.Listeners {
		if first, exists := indexByName[l.Name]; exists {
			line := d.lines[formatItemKey("listeners", first)+".name"]
			d.addErrorAt(formatItemKey("listeners", i)+".name", fmt.Sprintf("%q is already the name of the listener on line %d; rename one", l.Name, line))
		} else if l.Name != "" {
			names, indexByName[l.Name] = append(names, l.Name), i
		}
	}
	if d.hasError("listeners") {
		return
	}
	for i, r := range c.Routes {
		for j, name := range r.Listeners {
			key := formatItemKey(formatItemKey("routes", i)+".listeners", j)
			switch index, exists := indexByName[name]; {
			case d.hasError(key) || d.isFull():
			case !exists:
				d.addErrorAt(key, fmt.Sprintf("%q is not a listener's name; %s", name, suggestListener(name, names)))
			case c.Listeners[index].Pool != "":
				d.addErrorAt(key, fmt.Sprintf(`%q is a TCP listener, which sends everything to its "pool" and serves no route; remove it from this list`, name))
			}
		}
	}
}

func suggestListener(name string, names []string) string {
	if closest, isTypo := findClosest(name, names); isTypo {
		return fmt.Sprintf("did you mean %q?", closest)
	}
	remedy := fmt.Sprintf(`add "name: %s" to a listener`, name)
	if len(names) > 0 {
		remedy += ", or use one of " + strings.Join(names, ", ")
	}
	return remedy
}

// findSharedListener returns the first HTTP listener on which both routes apply, or nil.
func (c *Config) findSharedListener(a, b *Route) *Listener {
	for i := range c.Listeners {
		if l := &c.Listeners[i]; l.Pool == "" && a.UsesListener(l) && b.UsesListener(l) {
			return l
		}
	}
	return nil
}
