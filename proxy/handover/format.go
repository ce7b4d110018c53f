// Package handover defines the versioned state of the connections that move to another process during
// a hot upgrade, and its encoding. Package proxy exports and imports the state.
//
// The state is encoded with gob, which matches fields by name and silently drops unknown ones. The
// field names are therefore part of the format, and must not be renamed. This also applies to the
// fields of nested structs in other packages. gob decodes an empty slice as nil, so an empty slice and
// nil must have the same meaning.
package handover

const (
	// Format is the version of [Group]. A field may be added if older ebbgate versions can safely ignore
	// it. Any other change needs a new Format.
	Format = 2
	// Format1 is the previous version, which a [Format1Decoder] reads. It is never written.
	Format1 = 1
)
