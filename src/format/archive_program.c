// A plan's stages, and the host's steps between them.
#include "format/plan_archive.h"

ARCHIVED_SIZE(view, 224);
ARCHIVED_SIZE(term, 312);
ARCHIVED_SIZE(store, 232);
ARCHIVED_SIZE(expression, 136);
ARCHIVED_SIZE(stage, 384);
ARCHIVED_SIZE(port, 152);
ARCHIVED_SIZE(check, 40);
ARCHIVED_SIZE(segment, 88);
ARCHIVED_SIZE(step, 264);

// ---- Stages ----

static void archive_shape(plan_archive *p, shape *shape) {
  FIELD(p, shape->rank);
  archive_require(shape->rank <= MAX_RANK);
  archive_dims(p, shape->dims, shape->rank);
}

static void archive_view(plan_archive *p, view *v) {
  archive_buffer(p, &v->buffer);
  FIELD(p, v->type);
  archive_shape(p, &v->shape);
  archive_dims(p, v->strides, v->shape.rank);
  archive_dim(p, &v->offset);
}

static void archive_term(plan_archive *p, term *t) {
  FIELD(p, t->kind);
  FIELD(p, t->type);
  FIELD(p, t->fn);
  FIELD(p, t->operand_count);
  FIELD_ARRAY(p, t->operands, t->operand_count);
  if (t->kind == TERM_LITERAL) FIELD(p, t->literal.i);
  if (t->kind == TERM_LOAD || t->kind == TERM_GATHER) archive_view(p, &t->view);
  if (t->kind != TERM_GATHER) return;
  archive_dims(p, t->index_strides, t->operand_count);
  archive_dims(p, t->index_limits, t->operand_count);
}

static void archive_expression(plan_archive *p, expression *e) {
  archive_shape(p, &e->space);
  ITEMS (p, t, e->terms) archive_term(p, t);
  ITEMS (p, out, e->stores) {
    FIELD(p, out->term);
    archive_view(p, &out->view);
  }
}

static void archive_stage(plan_archive *p, stage *s) {
  FIELD(p, s->op);
  archive_attributes(p, s->op, &s->as);
  FIELD(p, s->precision);
  ITEMS (p, operand, s->operands) archive_expression(p, operand);
  FIELD(p, s->result_type);
  archive_expression(p, &s->epilogue);
  ITEMS (p, from, s->origins) archive_origin(p, from);
}

// ---- Programs ----

static void archive_segment(plan_archive *p, segment *s) {
  archive_enrol(p, &p->segments, s);
  FIELD(p, s->id);
  ITEMS (p, required, s->checks) {
    archive_dim(p, &required->found);
    archive_dim(p, &required->expected);
    archive_text(&p->a, &required->subject);
    archive_origin(p, &required->origin);
    FIELD(p, required->advisory);
  }
  ITEMS (p, part, s->stages) archive_stage(p, OWNED(p, *part));
  ITEMS (p, made, s->made) archive_buffer(p, made);
  ITEMS (p, symbol, s->symbols) FIELD(p, *symbol);
  ITEMS (p, shared, s->aliases) {
    FIELD(p, shared->stage);
    FIELD(p, shared->from_input);
    archive_dim(p, &shared->fits);
    archive_dim(p, &shared->in_place);
  }
}

static void archive_ports(plan_archive *p, port_vec *ports) {
  ITEMS (p, position, *ports) {
    archive_buffer(p, &position->buffer);
    FIELD(p, position->type.kind);
    FIELD(p, position->type.optional);
    FIELD(p, position->type.element);
    archive_shape(p, &position->type.shape);
    FIELD(p, position->binds);
    archive_dim(p, &position->room.size);
    FIELD(p, position->room.axis);
  }
}

static void archive_steps(plan_archive *p, block *b);

static void archive_step(plan_archive *p, step *s) {
  archive_require(!archive_reference(p, &p->segments, &s->segment));
  if (s->segment) return;
  FIELD(p, s->op);
  archive_attributes(p, s->op, &s->as);
  archive_ports(p, &s->inputs);
  archive_ports(p, &s->outputs);
  for (int i = 0; i < COUNT_OF(s->bodies); i++) {
    bool present = s->bodies[i];
    FIELD(p, present);
    if (present) archive_steps(p, OWNED(p, s->bodies[i]));
  }
  archive_origin(p, &s->origin);
}

static void archive_steps(plan_archive *p, block *b) {
  archive_ports(p, &b->parameters);
  ITEMS (p, next, b->steps) archive_step(p, OWNED(p, *next));
  archive_ports(p, &b->results);
}

void archive_program(plan_archive *p, program *code) {
  if (READING(p)) *code = (program){.arena = p->a.arena, .dims = dim_table_create(p->a.arena)};
  archive_symbols(p, code->dims);
  ITEMS (p, step, code->guard) {
    FIELD(p, step->kind);
    FIELD(p, step->value);
  }
  ITEMS (p, part, code->segments) archive_segment(p, OWNED(p, *part));
  archive_steps(p, OWNED(p, code->main));
}
