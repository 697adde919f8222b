// From the stage that the device blames for an overflow of FP16, to the nodes that a message or a remedy needs.
#include "context/overflow.h"

#include "base/size.h"
#include "context/context.h"
#include "engine/variants.h"

static void add_nodes(overflow *to, table *listed, const stage *owner) {
  EACH (from, owner->origins) {
    if (!from || table_get_name(listed, from->name)) continue;
    *table_at_name(listed, from->name) = to;
    PUSH(to->arena, to->nodes, arena_text(to->arena, from->name));
  }
}

typedef struct reader_search {
  const stage *writer;
  bool found;
} reader_search;

static void check_reader(const view *used, bool written, void *context) {
  reader_search *search = context;
  EACH (made, search->writer->epilogue.stores)
    search->found |= !written && used->type == STOKER_FLOAT16 && used->buffer == made.view.buffer;
}

// A tensor is also narrowed for the sake of the products that read it.
static void add_readers(overflow *to, table *listed, const program *code, const stage *writer) {
  EACH (part, code->segments)
    EACH (next, part->stages) {
      reader_search search = {writer, false};
      stage_for_each_view(next, check_reader, &search);
      if (search.found) add_nodes(to, listed, next);
    }
}

static const char *name_nodes(arena *arena, const stage *owner) {
  enum { MOST_NAMED = 4 };
  text names = {.arena = arena};
  const int first = MAX(owner->origins.count - MOST_NAMED, 0);  // the last are those nearest to the store
  for (int i = first; i < owner->origins.count; i++) {
    const origin *from = owner->origins.items[i];
    if (from) text_add(&names, "%s'%s' (%s)", names.length ? ", " : "", from->name, from->op_type);
  }
  if (!names.length) return "a copy of an input";
  return format(arena, "node%s %s", owner->origins.count > 1 ? "s" : "", names.chars);
}

static bool has_stage(const program *code, const stage *sought) {
  EACH (part, code->segments)
    EACH (next, part->stages)
      if (next == sought) return true;
  return false;
}

static overflow *describe(arena *arena, const stoker_context *context, const stage *blamed) {
  overflow *found = NEW(arena, overflow);
  *found = (overflow){.arena = arena, .place = "a plan that is no longer loaded"};
  for (int i = 0; i < LANES_KEPT; i++) {
    const lane *next = context->lanes[i];
    if (!next || !has_stage(next->variant->plan->program, blamed)) continue;
    table listed = {.arena = arena};
    add_nodes(found, &listed, blamed);
    add_readers(found, &listed, next->variant->plan->program, blamed);
    found->place = name_nodes(arena, blamed);
    found->variant = next->variant;
    found->variant->references++;
    arena_defer(arena, release_variant, found->variant);
  }
  return found;
}

bool has_overflowed(const stoker_context *context) { return context->queue->overflowed && *context->queue->overflowed; }

void note_overflow(stoker_context *context) {
  if (!has_overflowed(context)) return;
  const stage *blamed = *context->queue->overflowed;
  *context->queue->overflowed = NULL;
  if (!context->watches_overflow || (context->overflow && !context->overflow->is_handled)) return;
  forget_overflow(context);
  context->overflow = describe(arena_create(context->arena), context, blamed);
}

void forget_overflow(stoker_context *context) {
  if (context->overflow) arena_destroy(context->overflow->arena);
  context->overflow = NULL;
}

// NULL if there is nothing new to tell.
static stoker_error *take_complaint(stoker_context *context) {
  note_overflow(context);
  if (!context->overflow || context->overflow->is_reported) return NULL;
  context->overflow->is_reported = true;
  return error_create(
      STOKER_OVERFLOW,
      "Run those inputs again in a call that waits, which widens what overflows, and then capture any CUDA graph anew. "
      "Or build with them as samples (--calibrate, `calibration`), or in BF16.",
      "the results of a queued run are wrong: a value is too large for FP16 in %s", context->overflow->place);
}

void refuse_overflow(stoker_context *context) {
  stoker_error *error = take_complaint(context);
  forget_overflow(context);
  if (!error) return;
  context->has_results = false;
  fail_with(error);
}

stoker_error *stoker_context_poll(stoker_context *context) {
  REQUIRE_ARGUMENT(context);
  if (!atomic_compare_exchange_strong(&context->holder, &(int){HELD_BY_NOBODY}, HELD_BY_POLL)) return NULL;
  stoker_error *complaint = NULL, *failure;
  CATCH(failure, complaint = take_complaint(context));
  context->holder = HELD_BY_NOBODY;
  return failure || complaint ? logged(failure ? failure : complaint) : NULL;
}
