! libhpcd's counters and regions for Fortran 2008; see libhpcd(3).
!
! A compiled module suits only one compiler, so compile this file with your program, and link -lhpcd.
! Trailing blanks are no part of a name, and events are numbered from 1. `stat` gets 0, or a negative
! errno whose reason hpcd_last_error() gives. Nothing here stops the program, even with no `stat`.
module hpcd
  use, intrinsic :: iso_c_binding
  implicit none
  private

  public :: hpcd_last_error, hpcd_last_error_name, hpcd_value_between
  public :: hpcd_counters_open, hpcd_counters_close, hpcd_counters_size, hpcd_counters_name
  public :: hpcd_counters_unavailable, hpcd_counters_enable, hpcd_counters_disable
  public :: hpcd_counters_read, hpcd_counters_access
  public :: hpcd_region_begin, hpcd_region_end, hpcd_region_define, hpcd_region_enter
  public :: hpcd_region_leave, hpcd_region_events, hpcd_region_event_name, hpcd_region_read
  public :: hpcd_region_connect, hpcd_region_name, hpcd_region_event_unavailable

  ! Flags; add them up.
  integer, parameter, public :: HPCD_GROUP = 1, HPCD_CHILDREN = 2, HPCD_DISABLED = 4
  integer, parameter, public :: HPCD_SINGLY = 8, HPCD_NO_RDPMC = 16
  integer, parameter, public :: HPCD_WALL_ONLY = 1
  integer, parameter, public :: HPCD_BY_DAEMON = 1, HPCD_BY_RDPMC = 2

  integer, parameter, public :: HPCD_THIS_THREAD = 0, HPCD_ALL_THREADS = 1
  integer, parameter, public :: HPCD_REGION_EVENTS_MAX = 8

  type, public :: hpcd_counters
    private
    type(c_ptr) :: handle = c_null_ptr
  end type

  type, bind(c), public :: hpcd_value
    integer(c_int64_t) :: raw = 0, scaled = 0, enabled_ns = 0, running_ns = 0
    real(c_double) :: coverage = 0 ! 1 if the count is exact, 0 if it is unknown
  end type

  type, bind(c), public :: hpcd_region_totals
    integer(c_int64_t) :: calls = 0, open = 0, threads = 0, wall_ns = 0, max_wall_ns = 0, cpu_ns = 0
    integer(c_int32_t) :: has_cpu = 0, n_events = 0
    type(hpcd_value) :: counts(HPCD_REGION_EVENTS_MAX)
  end type

  abstract interface
    integer(c_int) function of_text(text) bind(c)
      import
      character(kind=c_char), intent(in) :: text(*)
    end function

    integer(c_int) function of_number(number) bind(c)
      import
      integer(c_int), value :: number
    end function

    integer(c_int) function of_handle(handle) bind(c)
      import
      type(c_ptr), value :: handle
    end function

    type(c_ptr) function of_event(handle, index) bind(c)
      import
      type(c_ptr), value :: handle
      integer(c_size_t), value :: index
    end function
  end interface

  procedure(of_text), bind(c, name='hpcd_region_begin') :: c_begin
  procedure(of_text), bind(c, name='hpcd_region_end') :: c_end
  procedure(of_text), bind(c, name='hpcd_region_events') :: c_events
  procedure(of_number), bind(c, name='hpcd_region_enter') :: c_enter
  procedure(of_number), bind(c, name='hpcd_region_leave') :: c_leave
  procedure(of_handle), bind(c, name='hpcd_counters_enable') :: c_enable
  procedure(of_handle), bind(c, name='hpcd_counters_disable') :: c_disable
  procedure(of_handle), bind(c, name='hpcd_counters_access') :: c_access
  procedure(of_event), bind(c, name='hpcd_counters_name') :: c_name
  procedure(of_event), bind(c, name='hpcd_counters_unavailable') :: c_unavailable

  interface
    integer(c_size_t) function c_strlen(text) bind(c, name='strlen')
      import
      type(c_ptr), value :: text
    end function

    type(c_ptr) function c_last_error() bind(c, name='hpcd_last_error')
      import
    end function

    type(c_ptr) function c_last_error_name() bind(c, name='hpcd_last_error_name')
      import
    end function

    integer(c_int) function c_open(events, flags, handle) bind(c, name='hpcd_counters_open')
      import
      character(kind=c_char), intent(in) :: events(*)
      integer(c_int), value :: flags
      type(c_ptr), intent(inout) :: handle
    end function

    subroutine c_close(handle) bind(c, name='hpcd_counters_close')
      import
      type(c_ptr), value :: handle
    end subroutine

    integer(c_size_t) function c_size(handle) bind(c, name='hpcd_counters_size')
      import
      type(c_ptr), value :: handle
    end function

    integer(c_int) function c_read(handle, values, n) bind(c, name='hpcd_counters_read')
      import
      type(c_ptr), value :: handle
      type(hpcd_value), intent(inout) :: values(*)
      integer(c_size_t), value :: n
    end function

    type(hpcd_value) function hpcd_value_between(before, after) bind(c, name='hpcd_value_between')
      import
      type(hpcd_value), intent(in) :: before, after
    end function

    integer(c_int) function c_define(name, flags) bind(c, name='hpcd_region_define')
      import
      character(kind=c_char), intent(in) :: name(*)
      integer(c_int), value :: flags
    end function

    integer(c_int) function c_connect() bind(c, name='hpcd_region_connect')
      import
    end function

    type(c_ptr) function c_event_name(index) bind(c, name='hpcd_region_event_name')
      import
      integer(c_size_t), value :: index
    end function

    type(c_ptr) function c_event_unavailable(index) bind(c, name='hpcd_region_event_unavailable')
      import
      integer(c_size_t), value :: index
    end function

    type(c_ptr) function c_region_name(region) bind(c, name='hpcd_region_name')
      import
      integer(c_int), value :: region
    end function

    integer(c_int) function c_region_read(name, threads, totals) bind(c, name='hpcd_region_read')
      import
      character(kind=c_char), intent(in) :: name(*)
      integer(c_int), value :: threads
      type(hpcd_region_totals), intent(inout) :: totals
    end function
  end interface

contains

  pure function to_c(text)
    character(*), intent(in) :: text
    character(len_trim(text) + 1, c_char) :: to_c
    to_c(:len(to_c) - 1) = text
    to_c(len(to_c):) = c_null_char
  end function

  ! NULL gives an empty string.
  subroutine from_c(pointer, text)
    type(c_ptr), intent(in) :: pointer
    character(:), allocatable, intent(out) :: text
    character(kind=c_char), pointer :: bytes(:)
    text = ''
    if (.not. c_associated(pointer)) return
    call c_f_pointer(pointer, bytes, [c_strlen(pointer)])
    text = transfer(bytes, repeat(' ', size(bytes)))
  end subroutine

  subroutine report(result, stat)
    integer(c_int), intent(in) :: result
    integer, intent(out), optional :: stat
    if (present(stat)) stat = min(int(result), 0)
  end subroutine

  integer(c_int) function given(number, default)
    integer, intent(in), optional :: number
    integer, intent(in) :: default
    given = int(default, c_int)
    if (present(number)) given = int(number, c_int)
  end function

  function hpcd_last_error() result(text)
    character(:), allocatable :: text
    call from_c(c_last_error(), text)
  end function

  function hpcd_last_error_name() result(text)
    character(:), allocatable :: text
    call from_c(c_last_error_name(), text)
  end function

  subroutine hpcd_counters_open(events, counters, flags, stat)
    character(*), intent(in) :: events
    type(hpcd_counters), intent(out) :: counters
    integer, intent(in), optional :: flags
    integer, intent(out), optional :: stat
    call report(c_open(to_c(events), given(flags, 0), counters%handle), stat)
  end subroutine

  subroutine hpcd_counters_close(counters)
    type(hpcd_counters), intent(inout) :: counters
    call c_close(counters%handle)
    counters%handle = c_null_ptr
  end subroutine

  integer function hpcd_counters_size(counters)
    type(hpcd_counters), intent(in) :: counters
    hpcd_counters_size = int(c_size(counters%handle))
  end function

  function hpcd_counters_name(counters, index) result(text)
    type(hpcd_counters), intent(in) :: counters
    integer, intent(in) :: index
    character(:), allocatable :: text
    call from_c(c_name(counters%handle, int(index - 1, c_size_t)), text)
  end function

  ! Why the event cannot be counted here; empty if it can.
  function hpcd_counters_unavailable(counters, index) result(text)
    type(hpcd_counters), intent(in) :: counters
    integer, intent(in) :: index
    character(:), allocatable :: text
    call from_c(c_unavailable(counters%handle, int(index - 1, c_size_t)), text)
  end function

  subroutine hpcd_counters_enable(counters, stat)
    type(hpcd_counters), intent(in) :: counters
    integer, intent(out), optional :: stat
    call report(c_enable(counters%handle), stat)
  end subroutine

  subroutine hpcd_counters_disable(counters, stat)
    type(hpcd_counters), intent(in) :: counters
    integer, intent(out), optional :: stat
    call report(c_disable(counters%handle), stat)
  end subroutine

  subroutine hpcd_counters_read(counters, values, stat)
    type(hpcd_counters), intent(in) :: counters
    type(hpcd_value), intent(out), contiguous :: values(:)
    integer, intent(out), optional :: stat
    call report(c_read(counters%handle, values, size(values, kind=c_size_t)), stat)
  end subroutine

  integer function hpcd_counters_access(counters)
    type(hpcd_counters), intent(in) :: counters
    hpcd_counters_access = int(c_access(counters%handle))
  end function

  subroutine hpcd_region_begin(name, stat)
    character(*), intent(in) :: name
    integer, intent(out), optional :: stat
    call report(c_begin(to_c(name)), stat)
  end subroutine

  subroutine hpcd_region_end(name, stat)
    character(*), intent(in) :: name
    integer, intent(out), optional :: stat
    call report(c_end(to_c(name)), stat)
  end subroutine

  subroutine hpcd_region_define(name, region, flags, stat)
    character(*), intent(in) :: name
    integer, intent(out) :: region
    integer, intent(in), optional :: flags
    integer, intent(out), optional :: stat
    region = int(c_define(to_c(name), given(flags, 0)))
    call report(int(region, c_int), stat)
  end subroutine

  subroutine hpcd_region_enter(region, stat)
    integer, intent(in) :: region
    integer, intent(out), optional :: stat
    call report(c_enter(int(region, c_int)), stat)
  end subroutine

  subroutine hpcd_region_leave(region, stat)
    integer, intent(in) :: region
    integer, intent(out), optional :: stat
    call report(c_leave(int(region, c_int)), stat)
  end subroutine

  ! By the numbers of hpcd_region_define(), which start at 0; empty past the last.
  function hpcd_region_name(region) result(text)
    integer, intent(in) :: region
    character(:), allocatable :: text
    call from_c(c_region_name(int(region, c_int)), text)
  end function

  subroutine hpcd_region_connect(stat)
    integer, intent(out), optional :: stat
    call report(c_connect(), stat)
  end subroutine

  subroutine hpcd_region_events(events, stat)
    character(*), intent(in) :: events
    integer, intent(out), optional :: stat
    call report(c_events(to_c(events)), stat)
  end subroutine

  function hpcd_region_event_name(index) result(text)
    integer, intent(in) :: index
    character(:), allocatable :: text
    call from_c(c_event_name(int(index - 1, c_size_t)), text)
  end function

  function hpcd_region_event_unavailable(index) result(text)
    integer, intent(in) :: index
    character(:), allocatable :: text
    call from_c(c_event_unavailable(int(index - 1, c_size_t)), text)
  end function

  ! Over all threads, unless `threads` is HPCD_THIS_THREAD.
  subroutine hpcd_region_read(name, totals, threads, stat)
    character(*), intent(in) :: name
    type(hpcd_region_totals), intent(out) :: totals
    integer, intent(in), optional :: threads
    integer, intent(out), optional :: stat
    call report(c_region_read(to_c(name), given(threads, HPCD_ALL_THREADS), totals), stat)
  end subroutine

end module
