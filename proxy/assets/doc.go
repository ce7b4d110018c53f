// Package assets recognizes requests for scripts, styles and fonts, and retains copies of the
// responses so that they can be served after a deploy has removed the originals.
//
// It guarantees the following:
//
//   - A response is retained only if it is complete, its URL identifies one version of the asset,
//     and a shared cache may store it.
//   - Every copy was fetched without credentials.
//   - The file of a copy is either complete or absent, even after a crash or a power loss.
//   - The files of a pool, including the temporary file, stay within assets.max_size. All
//     generations share these files.
//   - Recording a response never waits for the disk. A disk error loses only the copy.
package assets
