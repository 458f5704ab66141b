// Package view serves gets, lists and watches, and keeps each client's cache exact while units move.
//
// A view records what one client has been sent for one list or watch. It holds keys and links, never objects.
// When a unit moves, the objects that the client gains or loses are fetched and injected into its watch.
//
// Start with view.go, which has the phases of a view. Then follow a request: Server.List is in list.go, and
// Server.Watch is in watch.go. It hands over to a stream, which relays events (stream.go) and handles moves (moves.go).
// state.go decides which event a client gets, and does no I/O. registry.go lists the types that work on all views.
// shortcuts.go leads to the ways in which a large read is made cheaper for the API server.
//
// # Locks
//
// A lock may be taken only while holding locks that are above it in this list:
//
//	ownObjects.mu   the objects that a small shard has yet to fetch; held while one is sent
//	stream.mu       one connection's output; held during I/O
//	the Tracker's   in package assignments; held while it calls Handovers and Registry.ExpireAll
//	the Restarter's in package restart; never held while it calls Registry.ExpireAll
//	watchFile.mu    the file of watched queries; held while that is written
//	store.mu        the set of views, and the life cycle of each
//	view.mu         one view's objects; two are held at once only under store.mu
//	versionLog.mu   which resourceVersions a move has outdated
package view
