/* The full screen, through ncurses. */
#include <curses.h>
#include <signal.h>
#include <termios.h>

#include "client/top/terminal.h"
#include "util/memory.h"

/* Those that end a process and that top does not handle itself. */
static const int fatal_signals[] = {SIGQUIT, SIGILL,  SIGABRT, SIGBUS,  SIGFPE,  SIGSEGV, SIGUSR1,
                                    SIGUSR2, SIGPIPE, SIGALRM, SIGXCPU, SIGXFSZ, SIGTRAP, SIGSYS};

/* Static, as ncurses' own state is, and for the signal handler. */
static struct {
    SCREEN *screen;
    attr_t styles[STYLE_END - STYLE_PLAIN];
    struct termios modes;
    char farewell[256];
    struct sigaction actions[ARRAY_SIZE(fatal_signals)];
} terminal;

/* For where endwin() is not safe. What it would write has been put together beforehand. */
static void restore(void)
{
    UNUSED ssize_t n = write(STDOUT_FILENO, terminal.farewell, strlen(terminal.farewell));
    tcsetattr(STDIN_FILENO, TCSANOW, &terminal.modes);
}

/* The reason has gone with the screen. */
static void on_no_memory(void)
{
    restore();
    memory_say(memory_policy.ending);
}

static void on_fatal_signal(int number)
{
    restore();
    for (size_t i = 0; i < ARRAY_SIZE(fatal_signals); i++)
        sigaction(fatal_signals[i], &terminal.actions[i], NULL);
    raise(number);
}

/* NULL if the terminal lacks it. */
static const char *capability(const char *name)
{
    const char *text = tigetstr(name);
    return (intptr_t)text == -1 ? NULL : text;
}

static void guard(void)
{
    static const char *const names[] = {"sgr0", "op", "cnorm", "rmkx", "rmcup"};
    for (size_t i = 0, n = 0; i < ARRAY_SIZE(names); i++) {
        const char *text = capability(names[i]) ?: "";
        int size = (int)(strstr(text, "$<") ? strcspn(text, "$") : strlen(text)); /* no delays */
        if (n + (size_t)size < sizeof(terminal.farewell))
            n += (size_t)snprintf(terminal.farewell + n, (size_t)size + 1, "%.*s", size, text);
    }
    for (size_t i = 0; i < ARRAY_SIZE(fatal_signals); i++) {
        sigaction(fatal_signals[i], NULL, &terminal.actions[i]);
        if (terminal.actions[i].sa_handler != SIG_IGN)
            sigaction(fatal_signals[i], &(struct sigaction){.sa_handler = on_fatal_signal}, NULL);
    }
}

/* Only the terminal's own colours, on its own background, so that light themes work too. */
static void choose_styles(void)
{
    static const struct {
        enum style style;
        attr_t attributes;
        short color;
    } looks[] = {
        {STYLE_BOLD, A_BOLD, -1},
        {STYLE_FAINT, A_DIM, -1},
        {STYLE_ACCENT, A_NORMAL, COLOR_CYAN},
        {STYLE_GOOD, A_NORMAL, COLOR_GREEN},
        {STYLE_WARNING, A_BOLD, COLOR_YELLOW},
        {STYLE_TITLE, A_UNDERLINE, -1},
        {STYLE_SORTED, A_UNDERLINE | A_BOLD, COLOR_CYAN},
        {STYLE_SELECTED, A_REVERSE, COLOR_CYAN},
    };
    const char *no_color = getenv("NO_COLOR");
    bool colored = !(no_color && *no_color) && has_colors() && start_color() == OK &&
                   use_default_colors() == OK;
    for (size_t i = 0; i < ARRAY_SIZE(looks); i++) {
        short pair = (short)(i + 1);
        bool paired = colored && looks[i].color >= 0 && init_pair(pair, looks[i].color, -1) == OK;
        terminal.styles[looks[i].style - STYLE_PLAIN] =
            looks[i].attributes | (paired ? COLOR_PAIR(pair) : 0);
    }
}

int terminal_open(struct error *error)
{
    if (tcgetattr(STDIN_FILENO, &terminal.modes) < 0)
        return error_set(error, ERROR_UNAVAILABLE, "the input is not a terminal");
    /* Or else ncurses would keep to them, and not follow the window. */
    unsetenv("LINES");
    unsetenv("COLUMNS");
    terminal.screen = newterm(NULL, stdout, stdin);
    if (!terminal.screen || !capability("cup")) {
        terminal_close();
        return error_set(error, ERROR_UNAVAILABLE, "TERM=%s names no terminal with a full screen",
                         getenv("TERM") ?: "");
    }
    guard();
    memory_policy.before_end = on_no_memory;
    cbreak();
    noecho();
    nonl();
    keypad(stdscr, true);
    nodelay(stdscr, true);
    set_escdelay(50);
    curs_set(0);
    choose_styles();
    return 0;
}

void terminal_close(void)
{
    if (!terminal.screen)
        return;
    endwin();
    memory_policy.before_end = NULL;
    delscreen(TAKE(terminal.screen));
    for (size_t i = 0; i < ARRAY_SIZE(fatal_signals) && *terminal.farewell; i++)
        sigaction(fatal_signals[i], &terminal.actions[i], NULL);
}

void terminal_size(size_t *width, size_t *height)
{
    *width = (size_t)MAX(COLS, 1);
    *height = (size_t)MAX(LINES, 1);
}

int terminal_key(void)
{
    static const int keys[][2] = {
        {ERR, PRESS_NONE},
        {KEY_UP, PRESS_UP},
        {KEY_DOWN, PRESS_DOWN},
        {KEY_LEFT, PRESS_LEFT},
        {KEY_RIGHT, PRESS_RIGHT},
        {KEY_PPAGE, PRESS_PAGE_UP},
        {KEY_NPAGE, PRESS_PAGE_DOWN},
        {KEY_HOME, PRESS_HOME},
        {KEY_END, PRESS_END},
        {KEY_ENTER, PRESS_ENTER},
        {'\r', PRESS_ENTER},
        {'\n', PRESS_ENTER},
        {'\033', PRESS_ESCAPE},
        {KEY_BACKSPACE, PRESS_ERASE},
        {'\b', PRESS_ERASE},
        {0x7f, PRESS_ERASE},
    };
    int key = getch();
    if (key == '\f' || key == KEY_RESIZE)
        clearok(curscr, true);
    for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
        if (keys[i][0] == key)
            return keys[i][1];
    return key > UINT8_MAX ? PRESS_OTHER : key;
}

void terminal_show(struct page *page)
{
    erase();
    const char *at = buffer_text(&page->text);
    for (int line = 0; *at && line < LINES; line++) {
        move(line, 0);
        attrset(A_NORMAL);
        while (*at && *at != '\n') {
            size_t n = 0;
            while ((unsigned char)at[n] >= ' ')
                n++;
            if (n > 0 && getcury(stdscr) == line)
                addnstr(at, (int)n);
            else if (n == 0 && *at >= STYLE_PLAIN && *at < STYLE_END)
                attrset(terminal.styles[*at - STYLE_PLAIN]);
            at += MAX(n, 1);
        }
        at += *at == '\n';
    }
    refresh();
}
