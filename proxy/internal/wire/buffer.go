package wire

import (
	"errors"
	"io"
	"sync"
)

const (
	// chunkSize is large enough to make system calls rare, and small enough to fit a core's cache.
	chunkSize = 128 << 10
	// idleSize is the size of the buffer that a watch holds while it waits for an event.
	idleSize = 4 << 10
	// maxWindow has room for the largest object and the framing around it.
	maxWindow = MaxObject + idleSize
)

type chunk = [chunkSize]byte

var chunks = sync.Pool{New: func() any { return new(chunk) }}

func getChunk() *chunk { return chunks.Get().(*chunk) }

// window is the part of a stream that has been read and not yet consumed.
type window struct {
	src        io.Reader
	buffer     []byte
	start, end int
	pooled     *chunk // what buffer points into, if it came from the pool
	err        error  // from src; reported once the data before it has run out
}

func (w *window) pending() []byte { return w.buffer[w.start:w.end] }

func (w *window) consume(n int) { w.start += n }

// moveTo copies the pending data to another buffer, and goes on reading there.
func (w *window) moveTo(buffer []byte, pooled *chunk) {
	w.start, w.end = 0, copy(buffer, w.pending())
	w.release()
	w.buffer, w.pooled = buffer, pooled
}

func (w *window) release() {
	if w.pooled != nil {
		chunks.Put(w.pooled)
		w.pooled = nil
	}
}

// makeRoom frees space at the end of a full buffer.
func (w *window) makeRoom() error {
	switch size := len(w.pending()); {
	case len(w.buffer) < chunkSize:
		pooled := getChunk()
		w.moveTo(pooled[:], pooled)
	case size >= maxWindow:
		return errObjectTooLarge
	case size > len(w.buffer)/2 && len(w.buffer) < maxWindow:
		w.moveTo(make([]byte, min(4*len(w.buffer), maxWindow)), nil)
	default:
		w.start, w.end = 0, copy(w.buffer, w.pending())
	}
	return nil
}

// read reads at least one more byte, and does not wait for more. It invalidates what pending returned before.
func (w *window) read() error {
	if w.err != nil {
		return w.err
	}
	if w.end == len(w.buffer) {
		if err := w.makeRoom(); err != nil {
			return err
		}
	}
	for {
		var n int
		n, w.err = w.src.Read(w.buffer[w.end:])
		if w.end += n; n > 0 {
			return nil
		}
		if w.err != nil {
			return w.err
		}
	}
}

// fill reads until the buffer is full, so that few of a list's items straddle its end and are scanned twice.
func (w *window) fill() error {
	err := w.read()
	for err == nil && w.err == nil && w.end < len(w.buffer) {
		_ = w.read() // The next call returns the error.
	}
	return err
}

// take consumes the next piece of a list, which is valid until the next call. measure returns the
// piece's length, or errShort to be called again with more data.
func (w *window) take(measure func(data []byte) (int, error)) ([]byte, error) {
	for {
		data := w.pending()
		n, err := measure(data)
		switch {
		case err == nil && n > MaxObject:
			return nil, errObjectTooLarge
		case err == nil:
			w.consume(n)
			return data[:n], nil
		case !errors.Is(err, errShort):
			return nil, err
		}
		if err := w.fill(); err != nil {
			return nil, unexpected(err)
		}
	}
}

// atEnd says whether the stream has ended, and all of it has been consumed.
func (w *window) atEnd() (bool, error) {
	if len(w.pending()) > 0 {
		return false, nil
	}
	err := w.fill()
	if errors.Is(err, io.EOF) {
		return true, nil
	}
	return false, err
}

// unexpected turns io.EOF into io.ErrUnexpectedEOF, for a read in the middle of a value.
func unexpected(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

// spool collects output in pooled chunks, so that it never copies to grow.
type spool struct {
	chunks []*chunk
	size   int
}

func (s *spool) add(data []byte) {
	for len(data) > 0 {
		if s.size == len(s.chunks)*chunkSize {
			s.chunks = append(s.chunks, getChunk())
		}
		n := copy(s.chunks[s.size/chunkSize][s.size%chunkSize:], data)
		s.size += n
		data = data[n:]
	}
}

// flush writes out what has been added, and starts again in the same chunks.
func (s *spool) flush(dst io.Writer) error {
	for i := 0; s.size > 0; i++ {
		n := min(s.size, chunkSize)
		if _, err := dst.Write(s.chunks[i][:n]); err != nil {
			return err
		}
		s.size -= n
	}
	return nil
}

func (s *spool) release() {
	for _, pooled := range s.chunks {
		chunks.Put(pooled)
	}
	*s = spool{}
}
