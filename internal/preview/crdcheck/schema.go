package crdcheck

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/utils/ptr"
)

const fieldRemoved = "the field is removed"

// compareSchemas reports each way in which the next schema accepts or keeps less than the installed one, or gives
// another default. Any of them matters to the running version, which writes by the installed schema during an upgrade.
func compareSchemas(path string, before, after *schema.Structural, report func(path, message string)) {
	if before.Type != after.Type || before.XIntOrString != after.XIntOrString {
		if !widens(before, after) {
			report(path, fmt.Sprintf("the type changes from %s to %s", typeOf(before), typeOf(after)))
			return
		}
	}
	for _, message := range narrowings(before, after) {
		report(path, message)
	}
	for _, name := range limitsOf(after).Required {
		if !slices.Contains(limitsOf(before).Required, name) && after.Properties[name].Default.Object == nil {
			report(join(path, name), "the field becomes required")
		}
	}
	for _, name := range slices.Sorted(maps.Keys(before.Properties)) {
		old := before.Properties[name]
		if next, kept := after.Properties[name]; kept {
			compareSchemas(join(path, name), &old, &next, report)
		} else if values := valuesOf(after); values != nil {
			compareSchemas(join(path, name), &old, values, report)
		} else if !keepsUnknown(after) && (path != "" || !slices.Contains([]string{"apiVersion", "kind", "metadata"}, name)) {
			report(join(path, name), fieldRemoved)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(after.Properties)) {
		if _, known := before.Properties[name]; !known && after.Properties[name].Default.Object != nil {
			report(join(path, name), "the field is added with the default "+encode(after.Properties[name].Default.Object)+", which stored objects get")
		}
	}
	if keepsUnknown(before) && !keepsUnknown(after) {
		report(path, "fields that the schema does not name are no longer kept")
	}
	if before.Items != nil && after.Items != nil {
		compareSchemas(path+"[*]", before.Items, after.Items, report)
	}
	if old, next := valuesOf(before), valuesOf(after); old != nil && next != nil {
		compareSchemas(join(path, "*"), old, next, report)
	}
}

func join(path, name string) string { return strings.TrimPrefix(path+"."+name, ".") }

func widens(before, after *schema.Structural) bool {
	return after.Type == "" && !after.XIntOrString ||
		after.XIntOrString && (before.Type == "integer" || before.Type == "string") ||
		before.Type == "integer" && after.Type == "number"
}

func typeOf(s *schema.Structural) string {
	switch {
	case s.XIntOrString:
		return "integer or string"
	case s.Type == "":
		return "any"
	}
	return s.Type
}

func keepsUnknown(s *schema.Structural) bool {
	return s.XPreserveUnknownFields || s.AdditionalProperties != nil
}

// valuesOf returns the schema of a map's values, or nil.
func valuesOf(s *schema.Structural) *schema.Structural {
	return ptr.Deref(s.AdditionalProperties, schema.StructuralOrBool{}).Structural
}

func limitsOf(s *schema.Structural) schema.ValueValidation {
	return ptr.Deref(s.ValueValidation, schema.ValueValidation{})
}

// narrowings compares the rules for one value, without those for what it contains.
func narrowings(before, after *schema.Structural) []string {
	old, next := limitsOf(before), limitsOf(after)
	messages := slices.Concat(
		bound("maximum", old.Maximum, next.Maximum, upper), bound("minimum", old.Minimum, next.Minimum, lower),
		bound("maxLength", old.MaxLength, next.MaxLength, upper), bound("minLength", old.MinLength, next.MinLength, lower),
		bound("maxItems", old.MaxItems, next.MaxItems, upper), bound("minItems", old.MinItems, next.MinItems, lower),
		bound("maxProperties", old.MaxProperties, next.MaxProperties, upper), bound("minProperties", old.MinProperties, next.MinProperties, lower),
	)
	addIf := func(narrowed bool, format string, args ...any) {
		if narrowed {
			messages = append(messages, fmt.Sprintf(format, args...))
		}
	}
	addIf(next.ExclusiveMaximum && !old.ExclusiveMaximum, "the maximum becomes exclusive")
	addIf(next.ExclusiveMinimum && !old.ExclusiveMinimum, "the minimum becomes exclusive")
	addIf(next.MultipleOf != nil && !ptr.Equal(old.MultipleOf, next.MultipleOf), "it must be a multiple of %v", ptr.Deref(next.MultipleOf, 0))
	addIf(next.Pattern != "" && next.Pattern != old.Pattern, "it must match the pattern %s", next.Pattern)
	addIf(next.Format != "" && next.Format != old.Format && (old.Format != "int32" || next.Format != "int64"), "it must have the format %s", next.Format)
	addIf(before.Nullable && !after.Nullable, "it can no longer be null")
	if allowed := encodeAll(next.Enum); len(allowed) > 0 {
		gone := slices.DeleteFunc(encodeAll(old.Enum), func(value string) bool { return slices.Contains(allowed, value) })
		addIf(len(old.Enum) == 0, "it must be one of %s", strings.Join(allowed, ", "))
		addIf(len(gone) > 0, "it can no longer be %s", strings.Join(gone, ", "))
	}
	listType := ptr.Deref(after.XListType, "atomic")
	addIf(listType != "atomic" && (listType != ptr.Deref(before.XListType, "") || !slices.Equal(before.XListMapKeys, after.XListMapKeys)),
		"its items must be unique%s", strings.TrimSuffix(" by "+strings.Join(after.XListMapKeys, ", "), " by "))
	for _, rule := range after.XValidations {
		known := slices.ContainsFunc(before.XValidations, func(r apiextensionsv1.ValidationRule) bool { return r.Rule == rule.Rule })
		addIf(!known, "it must pass the rule %s", rule.Rule)
	}
	// An int-or-string has an anyOf that says no more than its type does.
	combined := func(v schema.ValueValidation) schema.ValueValidation {
		return schema.ValueValidation{AllOf: v.AllOf, AnyOf: v.AnyOf, OneOf: v.OneOf, Not: v.Not}
	}
	addIf(!after.XIntOrString && !reflect.ValueOf(combined(next)).IsZero() && !reflect.DeepEqual(combined(old), combined(next)), "its allOf, anyOf, oneOf or not changes")
	addIf(!reflect.DeepEqual(before.Default, after.Default), "the default changes from %s to %s", encode(before.Default.Object), encode(after.Default.Object))
	return messages
}

// side says which way a bound limits a value.
type side bool

const (
	upper side = true
	lower side = false
)

func bound[T int64 | float64](name string, before, after *T, s side) []string {
	switch {
	case after == nil:
	case before == nil:
		return []string{fmt.Sprintf("it gets a %s of %v", name, *after)}
	case s == upper && *after < *before, s == lower && *after > *before:
		return []string{fmt.Sprintf("its %s goes from %v to %v", name, *before, *after)}
	}
	return nil
}

// encode prints a value of a schema, which can be any JSON.
func encode(value any) string {
	if value == nil {
		return "none"
	}
	encoded, _ := json.Marshal(value) // It was decoded from JSON.
	return string(encoded)
}

func encodeAll(values []schema.JSON) []string {
	var encoded []string
	for _, value := range values {
		encoded = append(encoded, encode(value.Object))
	}
	return encoded
}
