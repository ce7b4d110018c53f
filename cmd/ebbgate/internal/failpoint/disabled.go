//go:build !faults

package failpoint

// Hit marks the failpoint with the given name. It does nothing in this build.
func Hit(string) {}

// HandoverFormatOffset is added to the handover format's version. It is 0 in this build.
const HandoverFormatOffset = 0
