package leases

import (
	"bytes"
	"io"
	"net/http"

	"shardgate.dev/shardgate/proxy/internal/upstream"
	"shardgate.dev/shardgate/proxy/internal/wire"
)

// renameList gives leader leases the client's names, and drops those of other shards.
// It streams, since a list of ConfigMaps can be large.
func (n names) renameList(response *http.Response) error {
	if !upstream.Succeeded(response) {
		return nil
	}
	codec, err := upstream.Open(response)
	if err != nil {
		return err
	}
	upstream.Pipe(response, func(renamed io.Writer, list io.Reader) error {
		_, err := codec.FilterList(renamed, list,
			func(meta *wire.Meta) (bool, error) { return n.shown(meta.Name) != "", nil },
			wire.ListOptions{Rename: func(meta *wire.Meta) string { return n.shown(meta.Name) }})
		return err
	})
	return nil
}

func (n names) renameWatch(response *http.Response) error {
	if !upstream.Succeeded(response) {
		return nil
	}
	codec, err := upstream.Open(response)
	if err == nil {
		response.Body = &renamedEvents{Closer: response.Body, names: n, codec: codec, events: codec.Events(response.Body)}
	}
	return err
}

// renamedEvents is the body of a watch, changed as renameList changes a list.
type renamedEvents struct {
	io.Closer
	names   names
	codec   wire.Codec
	events  *wire.EventReader
	columns wire.Columns
	unread  bytes.Buffer
}

func (r *renamedEvents) Read(into []byte) (int, error) {
	for r.unread.Len() == 0 {
		event, err := r.events.Next()
		if err != nil {
			return 0, err
		}
		r.columns.Note(event.Object)
		object, shown := event.Object, r.names.shown(event.Meta.Name)
		if shown != event.Meta.Name {
			if shown == "" {
				continue
			}
			if object, err = r.codec.Rename(object, shown); err != nil {
				return 0, err
			}
		}
		r.unread.Write(r.codec.AppendEvent(r.unread.AvailableBuffer(), event.Type, r.columns.Apply(object)))
	}
	return r.unread.Read(into)
}
