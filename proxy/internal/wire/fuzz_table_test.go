package wire

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kjson "k8s.io/apimachinery/pkg/util/json"
)

// decodedTable is a Table with the objects of its rows decoded. Its cells are left as they were written.
type decodedTable struct {
	metav1.TypeMeta
	Metadata metav1.ListMeta                `json:"metadata"`
	Columns  []metav1.TableColumnDefinition `json:"columnDefinitions"`
	Rows     []decodedRow                   `json:"rows"`
}

type decodedRow struct {
	Cells  []json.RawMessage             `json:"cells"`
	Object *metav1.PartialObjectMetadata `json:"object"`
}

func decodeTable(data []byte) (*decodedTable, bool) {
	table := &decodedTable{}
	return table, isPlainJSON(data) && kjson.Unmarshal(data, table) == nil && table.Kind == "Table" && isMetaAPI(table.APIVersion)
}

func mustDecodeTable(t *testing.T, data []byte) *decodedTable {
	t.Helper()
	table, valid := decodeTable(data)
	if !valid {
		t.Fatalf("%q is not a Table", data)
	}
	return table
}

func (r decodedRow) rename() {
	if r.Object.Name == "" {
		return
	}
	if i := slices.IndexFunc(r.Cells, func(cell json.RawMessage) bool { return bytes.Equal(cell, quote(r.Object.Name)) }); i >= 0 {
		r.Cells[i] = quote(renamed)
	}
	rename(r.Object)
}

func FuzzTableList(f *testing.F) {
	f.Add(jsonFormat.encode(table("a", "b")), uint16(200), true, false)
	f.Add(prettyFormat.encode(table("b")), uint16(400), true, true)
	f.Add(jsonFormat.encode(table()), uint16(9), false, true)
	f.Fuzz(func(t *testing.T, list []byte, split uint16, renames, strips bool) {
		options := ListOptions{StripRowObjects: strips}
		if renames {
			options.Rename = renameItem
		}
		result, err := jsonFormat.filterSplit(t, list, split, options)
		if err != nil {
			return
		}
		want, valid := decodeTable(list)
		if !valid || hasMember(list, "items") {
			return
		}
		if len(result.seen) != len(want.Rows) {
			t.Fatalf("saw %d of %d rows", len(result.seen), len(want.Rows))
		}
		for i, seen := range result.seen {
			checkMeta(t, seen, metaOf(want.Rows[i].Object))
		}

		want.Metadata.RemainingItemCount = nil
		want.Rows = slices.DeleteFunc(want.Rows, func(row decodedRow) bool { return !hasEvenName(row.Object.Name) })
		for i, row := range want.Rows {
			if renames {
				row.rename()
			}
			if strips {
				want.Rows[i].Object = nil
			}
		}
		checkEqual(t, "the filtered Table", mustDecodeTable(t, result.out.Bytes()), want)
	})
}

// FuzzTableRow covers the Table of one object, as a get or an event has it.
func FuzzTableRow(f *testing.F) {
	for _, seed := range []*metav1.Table{table("a"), withoutColumns(table("a")), table(), tableBookmark()} {
		f.Add(bytes.TrimSpace(jsonFormat.encode(seed)))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		meta, err := JSON.Object(body)
		result, renameErr := JSON.Rename(body, renamed)
		bookmark, bookmarkErr := JSON.Bookmark(body, "50")
		columns := Columns{StripRowObjects: true}
		first, second := columns.Apply(body), columns.Apply(body)
		if err != nil {
			return
		}
		want, valid := decodeTable(body)
		if !valid {
			return
		}
		if len(want.Rows) != 1 || renameErr != nil || bookmarkErr != nil {
			t.Fatalf("read the metadata of %d rows; renaming: %v; a bookmark: %v", len(want.Rows), renameErr, bookmarkErr)
		}
		wantMeta := metaOf(want.Rows[0].Object)
		wantMeta.ResourceVersion = cmp.Or(wantMeta.ResourceVersion, want.Metadata.ResourceVersion)
		checkMeta(t, meta, wantMeta)

		want.Rows[0].rename()
		checkEqual(t, "the renamed Table", mustDecodeTable(t, result), want)

		checkMeta(t, must(JSON.Object(bookmark)), &Meta{ResourceVersion: "50"})
		checkEqual(t, "the number of the bookmark's cells", len(mustDecodeTable(t, bookmark).Rows[0].Cells), len(want.Rows[0].Cells))

		// The API server always writes columnDefinitions, and nothing before the brace.
		if body[0] != '{' || !hasMember(body, "columnDefinitions") {
			return
		}
		want = mustDecodeTable(t, body)
		if !meta.InitialEventsEnd {
			want.Rows[0].Object = nil
		}
		checkEqual(t, "the first event's Table", mustDecodeTable(t, first), want)
		want.Columns = nil
		checkEqual(t, "the second event's Table", mustDecodeTable(t, second), want)
	})
}
